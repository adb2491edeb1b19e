#include "elf/linkage.h"

#include <limits.h>

#include "base/units.h"
#include "elf/records.h"

#define MAX_DYNAMIC_ENTRIES 4096
#define MAX_RELOCATION_BYTES (64 * MIB)

bool elf_dynamic_entry(const struct elf_file *file, int64_t tag, uint64_t *value)
{
	const Elf64_Phdr *segment = elf_find_segment(file, PT_DYNAMIC);

	if (!segment)
		return false;

	const size_t count =
		MIN(segment->p_filesz / elf_record_size(file, ELF_T_DYN), MAX_DYNAMIC_ENTRIES);
	g_autofree Elf64_Dyn *entries = elf_load_records(file, ELF_T_DYN, segment->p_offset, count);

	for (size_t i = 0; entries && i < count && entries[i].d_tag != DT_NULL; i++) {
		if (entries[i].d_tag == tag) {
			*value = entries[i].d_un.d_val;
			return true;
		}
	}
	return false;
}

char *elf_soname(const struct elf_file *file)
{
	char name[NAME_MAX + 1] = "";
	uint64_t names, offset;

	if (elf_dynamic_entry(file, DT_SONAME, &offset) &&
	    elf_dynamic_entry(file, DT_STRTAB, &names))
		elf_file_read(file, names + offset, name, sizeof(name) - 1);
	return *name ? g_strdup(name) : NULL;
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
	    !elf_file_read_all(file, symbols + index * sizeof(symbol), &symbol, sizeof(symbol)))
		return false;
	*linked = (struct elf_linked_symbol){ symbol.st_shndx == SHN_UNDEF ? 0 : symbol.st_value,
					      "" };
	elf_file_read(file, names + symbol.st_name, linked->name, sizeof(linked->name) - 1);
	return true;
}
