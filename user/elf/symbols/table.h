/* Where a symbol table lies in its file, and how to read its entries and names. */
#pragma once

#include "elf/internal.h"

/* Read at a time: enough to hide the system call, and few enough to stay in the CPU's cache. */
#define SYMBOLS_PER_PIECE 4096

struct symbol_table {
	const struct elf_file *file;
	uint64_t offset;
	uint32_t count; /* 0 if there is no such table */
	uint64_t names_offset;
	uint64_t names_size;
	/* On big-endian ppc64 a symbol is of a descriptor in this file, which points to code. */
	const struct elf_file *descriptors;
};

/* SHT_DYNSYM or SHT_SYMTAB. SHT_DYNSYM is also found through the dynamic segment. */
struct symbol_table symbol_table_locate(struct elf_file *file, uint32_t type);

uint64_t symbol_table_offset_of(const struct symbol_table *table, uint32_t index);
/* Reads up to `capacity` entries from `first` on. Returns 0 at the end, or if it cannot. */
uint32_t symbol_table_read(const struct symbol_table *table, uint32_t first, uint32_t capacity,
			   Elf64_Sym *symbols);
/* False if the name is damaged or absurdly long. */
bool symbol_table_read_name(const struct symbol_table *table, uint32_t position, GString *name);
/* All the names, if symbol_table_read_name() would take each of them; or NULL. */
char *symbol_table_load_names(const struct symbol_table *table);

/* The bit that marks a Thumb function's address, or 0 on other machines than ARM. */
static inline uint64_t thumb_bit(const struct elf_file *file)
{
	return file->header.e_machine == EM_ARM;
}

static inline bool symbol_is_code(const Elf64_Sym *symbol)
{
	const unsigned type = ELF64_ST_TYPE(symbol->st_info);

	return type == STT_FUNC || type == STT_GNU_IFUNC;
}

/* Whether the symbol is defined code with a size, and so can contain an address. */
static inline bool symbol_is_function(const Elf64_Sym *symbol)
{
	return symbol_is_code(symbol) && symbol->st_shndx != SHN_UNDEF && symbol->st_name &&
	       symbol->st_value + symbol->st_size > symbol->st_value;
}

static inline uint64_t symbol_address(const struct symbol_table *table, const Elf64_Sym *symbol)
{
	return symbol->st_value & ~(symbol_is_code(symbol) ? thumb_bit(table->file) : 0);
}
