/* What DWARF says about data: where variables are declared, and the members of classes. */
#pragma once

#include "elf/dwarf/source.h"

struct data_index;

/* Walks the DWARF that elf_find_debug_file() has loaded. A file without any is accepted. */
struct data_index *data_index_new(struct elf_file *file);
void data_index_free(struct data_index *index);

/* The file and line of the variable that starts at an address. They last as long as the DWARF. */
struct source_frame data_index_variable(const struct data_index *index, uint64_t address);
/* A new text such as ".items" or ".header.next", or NULL. The class is named as demangled. */
char *data_index_member(const struct data_index *index, const char *class_name, uint64_t offset);
/* The same within the variable that starts at an address. */
char *data_index_variable_member(const struct data_index *index, uint64_t address, uint64_t offset);
/* 0 if the class is not known. */
uint64_t data_index_class_bytes(const struct data_index *index, const char *class_name);
