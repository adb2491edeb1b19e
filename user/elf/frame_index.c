#include "elf/frame_index.h"

#include <dwarf.h>

#include "elf/symbols/symbols.h"

#define PIECE_ENTRIES 256

struct index_header {
	uint8_t format[4];
	int32_t eh_frame;
	uint32_t count;
};

/* Both offsets count from the header. */
struct entry {
	int32_t start;
	int32_t fde;
};

struct frame_index {
	const struct elf_file *file;
	uint64_t address;
	uint32_t count;
	GHashTable *pieces; /* pieces read so far, by their first position */
};

struct frame_index *frame_index_open(const struct elf_file *file)
{
	static const uint8_t format[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					  DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	const Elf64_Phdr *segment = elf_find_segment(file, PT_GNU_EH_FRAME);
	struct index_header header;

	if (!segment || !elf_file_read_all(file, segment->p_vaddr, &header, sizeof(header)) ||
	    memcmp(header.format, format, sizeof(format)) != 0 || !header.count)
		return NULL;

	struct frame_index *index = g_new(struct frame_index, 1);

	*index = (struct frame_index){ file, segment->p_vaddr, header.count,
				       g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	return index;
}

void frame_index_close(struct frame_index *index)
{
	if (!index)
		return;
	g_hash_table_unref(index->pieces);
	g_free(index);
}

/* NULL if the entry cannot be read. */
static const struct entry *entry_at(struct frame_index *index, uint32_t position)
{
	const uint32_t first = position - position % PIECE_ENTRIES;
	struct entry *piece = g_hash_table_lookup(index->pieces, GUINT_TO_POINTER(first));

	if (!piece) {
		const size_t count = MIN(PIECE_ENTRIES, index->count - first);
		const uint64_t offset = sizeof(struct index_header) + first * sizeof(*piece);
		g_autofree struct entry *entries = g_new(struct entry, count);

		if (!elf_file_read_all(index->file, index->address + offset, entries,
				       count * sizeof(*piece)))
			return NULL;
		piece = g_steal_pointer(&entries);
		g_hash_table_insert(index->pieces, GUINT_TO_POINTER(first), piece);
	}
	return &piece[position - first];
}

bool frame_index_find(struct frame_index *index, uint64_t address, struct indexed_function *found)
{
	uint32_t low = 0;

	for (uint32_t high = index ? index->count : 0; low < high;) {
		const uint32_t middle = low + (high - low) / 2;
		const struct entry *entry = entry_at(index, middle);

		if (!entry)
			return false;
		if (index->address + entry->start > address) {
			high = middle;
			continue;
		}
		*found = (struct indexed_function){ index->address + entry->start,
						    index->address + entry->fde };
		low = middle + 1;
	}
	return low > 0;
}

/* The start of a frame description in .eh_frame, as compilers write it. */
struct frame_description {
	uint32_t length;
	uint32_t common_part;
	int32_t function;
	uint32_t function_size;
};

static uint64_t end_by_unwind_index(const struct elf_file *file, uint64_t address)
{
	AUTO(frame_index) *index = frame_index_open(file);
	struct indexed_function function;
	struct frame_description description;

	if (!frame_index_find(index, address, &function) ||
	    !elf_file_read_all(file, function.fde, &description, sizeof(description)) ||
	    address - function.start >= description.function_size)
		return 0;
	return function.start + description.function_size;
}

uint64_t elf_function_end(struct elf_file *file, uint64_t address)
{
	const uint64_t end = end_by_unwind_index(file, address);
	struct elf_function function;

	return end || !elf_function_at(file, address, &function) ? end
								 : function.address + function.size;
}
