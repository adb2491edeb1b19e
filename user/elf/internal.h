/* What the files of this folder share. */
#pragma once

#include "elf/file.h"

struct elf_file {
	char *name;
	int fd;		      /* -1 for MiniDebugInfo */
	struct xz_reader *xz; /* the source of bytes, for MiniDebugInfo */
	bool is_stand_in;     /* for a file that is gone */
	uint64_t start;
	uint64_t size;
	struct timespec modified;
	Elf64_Ehdr header;
	Elf64_Phdr *segments;
	size_t segment_count;

	/* The rest is read when it is first needed. */
	Elf64_Shdr *sections;
	size_t section_count;
	char *section_names;
	size_t section_names_size;
	char *build_id;
	struct elf_file *mini;
	bool sought_sections;
	bool sought_build_id;
	bool sought_mini;
	bool sought_go;
	bool has_unpacked_mini;
	uint32_t expected_lookups;
	struct symbol_lookup *symbols;
	struct elf_file *debug;
	struct source_lookup *source;
	struct go_table *go;
	GHashTable *demangled;
	size_t demangled_bytes;
};

static inline bool elf_is_64_bit(const struct elf_file *file)
{
	return file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

/* Whether the address lies in a segment, but in none that is executable. */
bool elf_is_data_address(const struct elf_file *file, uint64_t address);

const Elf64_Shdr *elf_sections(struct elf_file *file, size_t *count);
/* The ELF file inside .gnu_debugdata, or NULL. It belongs to `file`. */
struct elf_file *elf_mini_debug_info(struct elf_file *file);
/* In hexadecimal. The caller frees it. */
char *elf_format_build_id(const uint8_t *id, size_t size);

void symbol_lookup_free(struct symbol_lookup *lookup);
void source_lookup_free(struct source_lookup *lookup);
