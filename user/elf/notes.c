#include "elf/internal.h"
#include "elf/records.h"

#define MAX_NOTES 4096
#define MAX_BUILD_ID_BYTES 64

struct note_search {
	const char *owner;
	uint32_t type;
	unsigned notes_seen;
	uint64_t position; /* of the payload, within the notes */
	size_t size;
};

static bool note_matches(const struct elf_file *file, uint64_t offset, const Elf64_Nhdr *note,
			 const struct note_search *search)
{
	if (note->n_type != search->type || note->n_namesz != strlen(search->owner) + 1)
		return false;

	g_autofree char *owner = elf_load_at(file, offset + sizeof(*note), note->n_namesz);

	return owner && strcmp(owner, search->owner) == 0;
}

static bool find_note(const struct elf_file *file, uint64_t offset, uint64_t size,
		      uint64_t alignment, struct note_search *search)
{
	const uint64_t padding = alignment == 8 ? 7 : 3;
	Elf64_Nhdr note;

	for (uint64_t at = 0; at < size && search->notes_seen++ < MAX_NOTES;) {
		if (!elf_read_records(file, ELF_T_NHDR, offset + at, 1, &note))
			return false;
		search->position = (at + sizeof(note) + note.n_namesz + padding) & ~padding;
		search->size = note.n_descsz;
		if (search->position + search->size > size)
			return false;
		if (note_matches(file, offset + at, &note, search))
			return true;
		at = (search->position + search->size + padding) & ~padding;
	}
	return false;
}

static const Elf64_Phdr *find_note_segment(const struct elf_file *file, struct note_search *search)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const Elf64_Phdr *segment = &file->segments[i];

		if (segment->p_type == PT_NOTE &&
		    find_note(file, segment->p_offset, segment->p_filesz, segment->p_align, search))
			return segment;
	}
	return NULL;
}

bool elf_file_note(struct elf_file *file, const char *owner, uint32_t type, uint64_t *address,
		   size_t *size)
{
	struct note_search search = { .owner = owner, .type = type };
	const Elf64_Phdr *segment = find_note_segment(file, &search);

	if (!segment)
		return false;
	*address = segment->p_vaddr + search.position;
	*size = search.size;
	return true;
}

/* Sections come first, since a debug file may have the segments of the file that it came from. */
static char *read_build_id(struct elf_file *file)
{
	struct note_search search = { .owner = "GNU", .type = NT_GNU_BUILD_ID };
	uint8_t id[MAX_BUILD_ID_BYTES];
	const Elf64_Phdr *segment;
	Elf64_Shdr section;
	uint64_t notes;

	if (elf_file_section(file, ".note.gnu.build-id", &section) &&
	    find_note(file, section.sh_offset, section.sh_size, section.sh_addralign, &search))
		notes = section.sh_offset;
	else if ((segment = find_note_segment(file, &search)))
		notes = segment->p_offset;
	else
		return NULL;
	if (!search.size || search.size > sizeof(id) ||
	    !elf_read_at(file, notes + search.position, id, search.size))
		return NULL;
	return elf_format_build_id(id, search.size);
}

char *elf_format_build_id(const uint8_t *id, size_t size)
{
	GString *text = g_string_sized_new(2 * size);

	for (size_t i = 0; i < size; i++)
		g_string_append_printf(text, "%02x", id[i]);
	return g_string_free(text, FALSE);
}

const char *elf_file_build_id(struct elf_file *file)
{
	if (!file->sought_build_id)
		file->build_id = read_build_id(file);
	file->sought_build_id = true;
	return file->build_id;
}
