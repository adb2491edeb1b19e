/* ELF's records, brought from any class and byte order to 64 bits and ours. */
#pragma once

#include <libelf.h>

#include "elf/file.h"

/* In the file. The types are ELF_T_EHDR, _PHDR, _SHDR, _SYM, _DYN, _CHDR, _NHDR and _WORD. */
size_t elf_record_size(const struct elf_file *file, Elf_Type type);

/* Fills an array of the type's Elf64 struct. */
bool elf_read_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
		      void *records);
/* For records that have been read to the start of such an array. */
bool elf_convert_records(const struct elf_file *file, Elf_Type type, size_t count, void *records);
/* Reads them into new memory; or returns NULL. */
void *elf_load_records(const struct elf_file *file, Elf_Type type, uint64_t offset, uint64_t count);

/* Leaves them in the file's own class, for a scan that skips most. */
bool elf_read_raw_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
			  void *records);
Elf64_Sym elf_widen_symbol(const Elf32_Sym *symbol);
