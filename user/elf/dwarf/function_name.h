#pragma once

#include <glib.h>

#include "elf/dwarf/dies.h"

/*
 * Reads the linkage name of a function or of an inlined copy. GCC gives none to a C++ function that
 * is local to its file, so that gets its own name after those of its namespaces and classes.
 * False, and an empty name, if the entries are damaged.
 */
bool function_name_read(GString *name, Dwarf_Die *function, struct die_parents *parents);
