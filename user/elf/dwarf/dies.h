/* The tree of DWARF's entries (DIEs). */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

#define MAX_DIE_DEPTH 256

/* Returns whether to visit the entry's children too. Those of the walk's root have depth 0. */
typedef bool (*die_visitor)(Dwarf_Die *die, unsigned depth, void *context);

/* Visits what lies below the root, in order. False if it met damage, and stopped there. */
bool die_walk(Dwarf_Die *root, die_visitor visit, void *context);

/* Finds parents, which entries do not link to. It remembers the children of those on the way. */
struct die_parents;

struct die_parents *die_parents_new(void);
void die_parents_free(struct die_parents *parents);
/* False for an entry directly in its unit. */
bool die_parent(struct die_parents *parents, Dwarf_Die *die, Dwarf_Die *parent);
