#include "memory/core/core_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/each.h"
#include "base/units.h"
#include "memory/core/loader_list.h"
#include "profile/figures.h"

#define MAX_NOTE_BYTES (256 * MIB)
#define MAX_SEGMENTS (1 << 22)
#define MAX_THREADS (1 << 17)
#define MIN_PAGE_BYTES (4 * KIB)
#define MAX_PAGE_BYTES (64 * KIB)

/* Offsets in struct elf_prstatus and struct elf_prpsinfo, which both architectures share. */
enum {
	STATUS_TID = 32,
	STATUS_REGISTERS = 112,
	INFO_PID = 24,
	INFO_NAME = 40,
	INFO_BYTES = 136,
};

struct note {
	uint32_t type;
	const char *bytes;
	size_t size;
};

struct parser {
	struct core_file *core;
	uint64_t file_bytes;
	uint64_t main_stack; /* an address in it */
	uint64_t program_headers, program_name;
	GArray *files; /* struct mapping */
	pid_t tid;     /* of the thread whose notes are being read, or 0 */
	struct thread_registers registers;
};

static struct error *damaged(const char *what)
{
	return error_hint(error_new("the core file is damaged: %s", what),
			  "write or copy it again");
}

static struct error *check_length(const struct parser *parser, uint64_t position, uint64_t size)
{
	if (!size || (position <= parser->file_bytes && size <= parser->file_bytes - position))
		return NULL;
	return error_hint(error_new("the core file is truncated: it ends after %s",
				    format_size(parser->file_bytes).text),
			  "write it again with 'ulimit -c unlimited' and enough free disk space");
}

static struct error *read_part(const struct parser *parser, uint64_t position, void *buffer,
			       size_t size)
{
	TRY(check_length(parser, position, size));
	errno = EIO;
	return pread(parser->core->fd, buffer, size, position) == (ssize_t)size
		       ? NULL
		       : error_errno(errno, "cannot read the core file");
}

static uint64_t word_of(const struct note *note, size_t index)
{
	uint64_t word = 0;

	if (index < note->size / sizeof(word))
		memcpy(&word, note->bytes + index * sizeof(word), sizeof(word));
	return word;
}

static void finish_thread(struct parser *parser)
{
	struct thread_sample sample = { .tid = parser->tid };

	thread_sample_set_registers(&sample, parser->core->machine, &parser->registers);
	if (parser->tid && parser->core->threads->len < MAX_THREADS)
		g_array_append_val(parser->core->threads, sample);
	parser->registers = (struct thread_registers){ 0 };
}

/* A count and a unit, then a start, an end and an offset for each file, and then their names. */
static struct error *take_files(struct parser *parser, const struct note *note)
{
	const uint64_t count = word_of(note, 0);

	if (count > MAX_SEGMENTS || (2 + 3 * count) * sizeof(uint64_t) > note->size)
		return damaged("its list of files is too short");

	const char *name = note->bytes + (2 + 3 * count) * sizeof(uint64_t);

	for (uint64_t i = 0; i < count; i++) {
		const char *name_end = memchr(name, 0, note->bytes + note->size - name);

		if (!name_end)
			return damaged("its list of files is too short");

		struct mapping file = { .start = word_of(note, 2 + 3 * i),
					.end = word_of(note, 3 + 3 * i),
					.offset = word_of(note, 4 + 3 * i) * word_of(note, 1),
					.inode = g_str_hash(name) + UINT64_C(1),
					.readable = true,
					.name = g_string_chunk_insert(parser->core->names, name) };

		mapping_trim_name(file.name);
		g_array_append_val(parser->files, file);
		name = name_end + 1;
	}
	return NULL;
}

static void take_auxiliary_vector(struct parser *parser, const struct note *note)
{
	for (size_t i = 0; word_of(note, i) != AT_NULL; i += 2) {
		if (word_of(note, i) == AT_PAGESZ)
			parser->core->page_bytes = word_of(note, i + 1);
		if (word_of(note, i) == AT_PHDR)
			parser->program_headers = word_of(note, i + 1);
		if (word_of(note, i) == AT_EXECFN)
			parser->program_name = word_of(note, i + 1);
		if (word_of(note, i) == AT_RANDOM)
			parser->main_stack = word_of(note, i + 1);
	}
}

static struct error *take_note(struct parser *parser, const struct note *note)
{
	struct core_file *core = parser->core;

	if (note->type == NT_FILE)
		return take_files(parser, note);
	if (note->type == NT_AUXV) {
		take_auxiliary_vector(parser, note);
	} else if (note->type == NT_PRPSINFO && note->size >= INFO_BYTES) {
		memcpy(&core->pid, note->bytes + INFO_PID, sizeof(core->pid));
		memcpy(core->name, note->bytes + INFO_NAME, sizeof(core->name) - 1);
	} else if (note->type == NT_PRSTATUS) {
		if (note->size < STATUS_REGISTERS + general_register_bytes(core->machine))
			return damaged("a thread lacks its registers");
		finish_thread(parser);
		memcpy(&parser->tid, note->bytes + STATUS_TID, sizeof(parser->tid));
		thread_registers_add(&parser->registers, core->machine, note->type,
				     note->bytes + STATUS_REGISTERS, note->size - STATUS_REGISTERS);
	} else {
		thread_registers_add(&parser->registers, core->machine, note->type, note->bytes,
				     note->size);
	}
	return NULL;
}

static struct error *read_notes(struct parser *parser, const Elf64_Phdr *segment)
{
	const uint64_t size = segment->p_filesz;

	TRY(check_length(parser, segment->p_offset, size));
	if (size > MAX_NOTE_BYTES)
		return damaged("its notes are too large");

	g_autofree char *notes = g_malloc(size);
	Elf64_Nhdr header;

	TRY(read_part(parser, segment->p_offset, notes, size));
	for (uint64_t at = 0; at + sizeof(header) <= size; at += round_up(header.n_descsz, 4)) {
		memcpy(&header, notes + at, sizeof(header));
		at += sizeof(header) + round_up(header.n_namesz, 4);
		if (at + header.n_descsz > size)
			return damaged("a note runs past the end of the notes");
		TRY(take_note(parser,
			      &(struct note){ header.n_type, notes + at, header.n_descsz }));
	}
	return NULL;
}

static struct error *add_segment(struct parser *parser, const Elf64_Phdr *load)
{
	const struct core_segment segment = {
		.mapping = { .start = load->p_vaddr,
			     .end = load->p_vaddr + load->p_memsz,
			     .readable = load->p_flags & PF_R,
			     .writable = load->p_flags & PF_W,
			     .executable = load->p_flags & PF_X,
			     .name = g_string_chunk_insert_const(parser->core->names, "") },
		.position = load->p_offset,
		.stored_bytes = MIN(load->p_filesz, load->p_memsz),
	};

	/* The kernel's own page of x86-64 lies above all of the process's. */
	if (load->p_memsz && load->p_vaddr <= INT64_MAX)
		g_array_append_val(parser->core->segments, segment);
	return check_length(parser, segment.position, segment.stored_bytes);
}

static struct error *read_segments(struct parser *parser)
{
	Elf64_Ehdr header;
	Elf64_Shdr first_section;
	bool has_notes = false;

	TRY(read_part(parser, 0, &header, sizeof(header)));
	parser->core->machine = header.e_machine;
	if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
	    (header.e_machine != EM_X86_64 && header.e_machine != EM_AARCH64))
		return error_new("heaptap reads only the core files of 64-bit processes on x86-64 "
				 "and arm64");
	first_section.sh_info = header.e_phnum;
	if (header.e_phnum == PN_XNUM)
		TRY(read_part(parser, header.e_shoff, &first_section, sizeof(first_section)));

	const size_t count = first_section.sh_info;

	if (count > MAX_SEGMENTS || header.e_phentsize != sizeof(Elf64_Phdr))
		return damaged("its list of segments makes no sense");
	TRY(check_length(parser, header.e_phoff, count * sizeof(Elf64_Phdr)));

	g_autofree Elf64_Phdr *segments = g_new(Elf64_Phdr, count);

	TRY(read_part(parser, header.e_phoff, segments, count * sizeof(*segments)));
	for (size_t i = 0; i < count; i++) {
		if (segments[i].p_type == PT_LOAD)
			TRY(add_segment(parser, &segments[i]));
		if (segments[i].p_type == PT_NOTE && !has_notes)
			TRY(read_notes(parser, &segments[i]));
		has_notes |= segments[i].p_type == PT_NOTE;
	}
	finish_thread(parser);
	return NULL;
}

DEFINE_SMALLEST_FIRST(lowest_first, struct core_segment, mapping.start)

/* gcore writes no segment for a file's mapping that it leaves out. */
static void name_segments(struct parser *parser)
{
	struct core_file *core = parser->core;
	g_autoptr(GArray) unlisted = g_array_new(false, false, sizeof(struct core_segment));

	g_array_sort(core->segments, lowest_first);
	FOR_EACH(const struct mapping, file, parser->files) {
		struct core_segment *segment = core_segment_at(core, file->start);

		if (!segment) {
			g_array_append_vals(unlisted, &(struct core_segment){ .mapping = *file },
					    1);
			continue;
		}
		segment->mapping.name = file->name;
		segment->mapping.inode = file->inode;
		segment->mapping.offset = file->offset;
	}
	g_array_append_vals(core->segments, unlisted->data, unlisted->len);
	g_array_sort(core->segments, lowest_first);

	struct core_segment *stack = core_segment_at(core, parser->main_stack);

	if (stack)
		stack->mapping.name = g_string_chunk_insert(core->names, "[stack]");
	FOR_EACH(struct thread_sample, thread, core->threads)
		g_strlcpy(thread->name, core->name, sizeof(thread->name));
}

static struct error *check_segments(const struct parser *parser)
{
	const struct core_file *core = parser->core;
	const uint64_t page_bytes = core->page_bytes;
	uint64_t end = 0, stored_bytes = 0, word;

	if (!core->threads->len)
		return damaged("it has no threads");
	if (page_bytes < MIN_PAGE_BYTES || page_bytes > MAX_PAGE_BYTES ||
	    (page_bytes & (page_bytes - 1)))
		return damaged("it does not tell the size of a page");
	FOR_EACH(const struct core_segment, segment, core->segments) {
		const struct mapping *mapping = &segment->mapping;

		stored_bytes += segment->stored_bytes;
		if (mapping->start < end || mapping->end <= mapping->start ||
		    mapping->end > INT64_MAX ||
		    (mapping->start | mapping->end | segment->stored_bytes) % page_bytes ||
		    stored_bytes > parser->file_bytes)
			return damaged("its segments overlap, or are not whole pages");
		end = mapping->end;
	}
	if (!core_file_read(core, parser->main_stack, &word, sizeof(word)))
		return error_hint(error_new("the core file lacks the process's private memory, and "
					    "so its heap"),
				  "set bit 0 of /proc/PID/coredump_filter, as its default 0x33 "
				  "does, and write the core again");
	return NULL;
}

bool is_core_file(const char *path)
{
	AUTO_CLOSE int fd =
		g_file_test(path, G_FILE_TEST_IS_REGULAR) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	Elf64_Ehdr header = { 0 };

	return read(fd, &header, sizeof(header)) > 0 && !memcmp(header.e_ident, ELFMAG, SELFMAG) &&
	       header.e_type == ET_CORE;
}

struct error *core_file_open(const char *path, struct core_file **out)
{
	AUTO(core_file) *core = g_new0(struct core_file, 1);
	g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct mapping));
	struct parser parser = { .core = core, .files = files };
	struct stat status;

	core->segments = g_array_new(false, false, sizeof(struct core_segment));
	core->threads = g_array_new(false, false, sizeof(struct thread_sample));
	core->names = g_string_chunk_new(4 * KIB);
	core->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (core->fd < 0 || fstat(core->fd, &status))
		return error_errno(errno, "cannot open %s", path);
	parser.file_bytes = status.st_size;
	TRY(read_segments(&parser));
	name_segments(&parser);
	TRY(check_segments(&parser));
	if (!files->len)
		name_from_loader_list(core, parser.program_headers, parser.program_name);
	*out = g_steal_pointer(&core);
	return NULL;
}

void core_file_close(struct core_file *core)
{
	if (!core)
		return;
	close_fd(&core->fd);
	g_array_unref(core->segments);
	g_array_unref(core->threads);
	g_string_chunk_free(core->names);
	g_free(core);
}

static int locate_segment(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct mapping *mapping = &((const struct core_segment *)element)->mapping;

	return (address >= mapping->end) - (address < mapping->start);
}

struct core_segment *core_segment_at(const struct core_file *core, uint64_t address)
{
	return core->segments->len ? bsearch(&address, core->segments->data, core->segments->len,
					     sizeof(struct core_segment), locate_segment)
				   : NULL;
}

bool core_file_read(const struct core_file *core, uint64_t address, void *buffer, size_t size)
{
	for (size_t done = 0, piece; done < size; done += piece) {
		const struct core_segment *segment = core_segment_at(core, address + done);
		const uint64_t offset = segment ? address + done - segment->mapping.start : 0;

		if (!segment || offset >= segment->stored_bytes)
			return false;
		piece = MIN(size - done, segment->stored_bytes - offset);
		if (pread(core->fd, (char *)buffer + done, piece, segment->position + offset) !=
		    (ssize_t)piece)
			return false;
	}
	return true;
}
