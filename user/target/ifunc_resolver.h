/* What an ifunc's resolver can return, read from its code, since probes go in before it runs. */
#pragma once

#include <glib.h>

#include "elf/file.h"

/*
 * Adds to an array of uint64_t the address of each function of the file that it may pick. Returns
 * false if it may also pick another, as from a table or by calling dlsym.
 */
bool resolver_choices(const struct elf_file *file, uint64_t resolver, GArray *choices);
