#include "elf/linkage.h"

#include <dwarf.h>

#include "base/units.h"
#include "elf/symbols.h"

#define MAX_RELOCATION_BYTES (64 * MIB)

#define READ(file, address, object) \
	(elf_file_read(file, address, object, sizeof(*(object))) == sizeof(*(object)))

const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(file, &count);

	for (size_t i = 0; i < count; i++)
		if (segments[i].p_type == type)
			return &segments[i];
	return NULL;
}

bool elf_dynamic_entry(const struct elf_file *file, int64_t tag, uint64_t *value)
{
	const Elf64_Phdr *segment = elf_find_segment(file, PT_DYNAMIC);
	Elf64_Dyn entries[256];

	if (!segment)
		return false;

	const size_t size = elf_file_read(file, segment->p_vaddr, entries,
					  MIN(sizeof(entries), segment->p_filesz));

	for (size_t i = 0; i < size / sizeof(*entries) && entries[i].d_tag != DT_NULL; i++) {
		if (entries[i].d_tag == tag) {
			*value = entries[i].d_un.d_val;
			return true;
		}
	}
	return false;
}

/* The index of the symbol that a table of relocations binds to the slot, or 0. */
static uint32_t find_binding(const struct elf_file *file, int64_t table_tag, int64_t size_tag,
			     uint64_t slot)
{
	Elf64_Rela batch[512];
	uint64_t table, size;

	if (!elf_dynamic_entry(file, table_tag, &table) ||
	    !elf_dynamic_entry(file, size_tag, &size))
		return 0;
	for (uint64_t done = 0; done < MIN(size, MAX_RELOCATION_BYTES); done += sizeof(batch)) {
		const size_t got =
			elf_file_read(file, table + done, batch, MIN(sizeof(batch), size - done));

		for (size_t i = 0; i < got / sizeof(*batch); i++)
			if (batch[i].r_offset == slot)
				return ELF64_R_SYM(batch[i].r_info);
		if (got < sizeof(batch))
			break;
	}
	return 0;
}

bool elf_slot_symbol(const struct elf_file *file, uint64_t slot, struct elf_linked_symbol *linked)
{
	const uint32_t index = find_binding(file, DT_JMPREL, DT_PLTRELSZ, slot)
				       ?: find_binding(file, DT_RELA, DT_RELASZ, slot);
	uint64_t symbols, names;
	Elf64_Sym symbol;

	if (!index || !elf_dynamic_entry(file, DT_SYMTAB, &symbols) ||
	    !elf_dynamic_entry(file, DT_STRTAB, &names) ||
	    !READ(file, symbols + index * sizeof(symbol), &symbol))
		return false;
	*linked = (struct elf_linked_symbol){ symbol.st_shndx == SHN_UNDEF ? 0 : symbol.st_value,
					      "" };
	elf_file_read(file, names + symbol.st_name, linked->name, sizeof(linked->name) - 1);
	return true;
}

/* .eh_frame_hdr, in the one encoding that linkers write. Addresses count from its start. */
struct unwind_index {
	uint8_t version;
	uint8_t frames_encoding;
	uint8_t count_encoding;
	uint8_t table_encoding;
	int32_t frames;
	uint32_t count;
};

struct unwind_index_row {
	int32_t function;
	int32_t description;
};

/* The start of a frame description in .eh_frame, as compilers write it. */
struct frame_description {
	uint32_t length;
	uint32_t common_part;
	int32_t function;
	uint32_t function_size;
};

static uint64_t end_by_unwind_index(const struct elf_file *file, uint64_t address)
{
	const Elf64_Phdr *segment = elf_find_segment(file, PT_GNU_EH_FRAME);
	struct unwind_index index;
	struct unwind_index_row row, found = { 0 };
	struct frame_description description;

	if (!segment || !READ(file, segment->p_vaddr, &index) ||
	    index.count_encoding != DW_EH_PE_udata4 ||
	    index.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return 0;

	const uint64_t base = segment->p_vaddr;

	for (uint64_t low = 0, high = index.count; low < high;) {
		const uint64_t middle = (low + high) / 2;

		if (!READ(file, base + sizeof(index) + middle * sizeof(row), &row))
			return 0;
		if (base + row.function > address) {
			high = middle;
		} else {
			low = middle + 1;
			found = row;
		}
	}
	if (!found.description || !READ(file, base + found.description, &description))
		return 0;

	const uint64_t end = base + found.function + description.function_size;

	return address < end ? end : 0;
}

uint64_t elf_function_end(struct elf_file *file, uint64_t address)
{
	const uint64_t end = end_by_unwind_index(file, address);
	struct elf_function function;

	if (end || !elf_function_at(file, address, &function))
		return end;
	return function.size ? function.address + function.size : 0;
}
