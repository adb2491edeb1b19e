/* Reads a file's bytes, and its records, converted to 64 bits and the host's byte order. */
#pragma once

#include <libelf.h>

#include "elf/file.h"

/* Offsets count from the ELF header. False unless all the bytes could be read. */
bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size);
/* Reads into new memory, with a NUL after it; or NULL. */
void *elf_load_at(const struct elf_file *file, uint64_t offset, uint64_t size);
bool elf_holds_range(const struct elf_file *file, uint64_t offset, uint64_t size);

/* The size in the file of ELF_T_EHDR, _PHDR, _SHDR, _SYM, _DYN, _CHDR, _NHDR or _WORD. */
size_t elf_record_size(const struct elf_file *file, Elf_Type type);

/* Fills an array of the type's Elf64 struct. */
bool elf_read_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
		      void *records);
/* For records that have been read to the start of such an array. */
bool elf_convert_records(const struct elf_file *file, Elf_Type type, size_t count, void *records);
/* Reads records into new memory; or returns NULL. */
void *elf_load_records(const struct elf_file *file, Elf_Type type, uint64_t offset, uint64_t count);

/* Leaves the records in the file's own class, for a scan that skips most. */
bool elf_read_raw_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
			  void *records);
Elf64_Sym elf_widen_symbol(const Elf32_Sym *symbol);
