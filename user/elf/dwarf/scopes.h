/* Which function, and which code inlined into it, DWARF has at an address. */
#pragma once

#include "elf/dwarf/dies.h"
#include "elf/dwarf/ranges.h"

/* A function, or one inlined copy of it. */
struct scope {
	Dwarf_Die die;
	const struct scope *caller; /* that it was inlined into, or NULL */
	struct scope_map *inlined;
};

/* A unit is indexed when an address first lands in it, and so is each of its functions. */
struct compile_unit {
	Dwarf_Die die;
	struct scope_map *top_functions;
	struct scope_map *all_functions;
	bool has_bad_lines;
};

/* What the lookups in one file share. */
struct dwarf_reading {
	/* Each real range takes bytes of the file; a crafted file shares one list many times. */
	uint64_t ranges_left;
	bool met_damage; /* set by whatever could not read all that it needed */
};

/* Adds the entry's address ranges. Returns whether it has any. */
bool add_ranges_of(struct dwarf_reading *reading, Dwarf_Die *die, struct range_map *map,
		   uint32_t value);

/* The innermost scope, or NULL. It lives as long as the unit. */
const struct scope *unit_scope_at(struct dwarf_reading *reading, struct compile_unit *unit,
				  uint64_t address);
void unit_clear(struct compile_unit *unit);
