#pragma once

#include "elf/internal.h"

/*
 * Loads the DWARF of the file or of its debug file, for elf_source_at(). `shared` is the file
 * into which dwz moved part of it, or NULL. False if its sections cannot be read.
 */
bool source_lookup_load(struct elf_file *file, struct elf_file *shared);
