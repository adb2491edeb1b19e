/* A file's dynamic segment and relocations, which tell where its jumps lead once it is loaded. */
#pragma once

#include "elf/file.h"

/* The value of the first entry with this tag in the dynamic segment. */
bool elf_dynamic_entry(const struct elf_file *file, int64_t tag, uint64_t *value);

/* The name that programs ask for the library by, or NULL. The caller frees it. */
char *elf_soname(const struct elf_file *file);

struct elf_linked_symbol {
	uint64_t address; /* 0 if the file imports it */
	char name[64];	  /* cut short if it is longer */
};

/* The symbol that fills a slot of a 64-bit file's global offset table. */
bool elf_slot_symbol(const struct elf_file *file, uint64_t slot, struct elf_linked_symbol *linked);
