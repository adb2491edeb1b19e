#include "elf/dwarf/scopes.h"

#include <dwarf.h>
#include <glib.h>

/* How much of the tree a map covers. */
enum reach {
	TOP_FUNCTIONS, /* most functions; skips the classes that fill a C++ unit */
	ALL_FUNCTIONS, /* also lambdas and other nested ones */
	INLINED_CODE,
};

struct scope_map {
	GPtrArray *scopes;
	struct range_map *index;
	bool is_damaged;
};

struct scope_collection {
	struct dwarf_reading reading;
	struct scope_map *map;
	enum reach reach;
	const struct scope *enclosing[MAX_DIE_DEPTH + 1]; /* by depth */
};

/* Neighbours are joined, or the second would seem nested in a scope that spans both. */
bool add_ranges_of(struct dwarf_reading *reading, Dwarf_Die *die, struct range_map *map,
		   uint32_t value)
{
	Dwarf_Addr base, start, end, run_start = 0, run_end = 0;
	ptrdiff_t next = 0;

	while ((next = dwarf_ranges(die, next, &base, &start, &end)) > 0 && reading->ranges_left) {
		reading->ranges_left--;
		/* Code that the linker dropped is left at address 0. */
		if (!start)
			continue;
		if (start != run_end) {
			range_map_add(map, run_start, run_end, value);
			run_start = start;
		}
		run_end = end;
	}
	range_map_add(map, run_start, run_end, value);
	reading->met_damage |= next != 0;
	return run_end;
}

static bool is_within_reach(int tag, enum reach reach)
{
	switch (tag) {
	case DW_TAG_namespace:
	case DW_TAG_module:
		return true;
	case DW_TAG_subprogram:
	case DW_TAG_lexical_block:
	case DW_TAG_try_block:
	case DW_TAG_catch_block:
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_enumeration_type:
		return reach != TOP_FUNCTIONS;
	case DW_TAG_inlined_subroutine:
		return reach == INLINED_CODE;
	default:
		return false;
	}
}

static bool collect(Dwarf_Die *die, unsigned depth, void *context)
{
	struct scope_collection *collection = context;
	struct scope_map *map = collection->map;
	const struct scope *inner = collection->enclosing[depth];
	const int tag = dwarf_tag(die);
	const bool is_inlined = tag == DW_TAG_inlined_subroutine;

	if ((is_inlined ? collection->reach == INLINED_CODE : tag == DW_TAG_subprogram) &&
	    add_ranges_of(&collection->reading, die, map->index, map->scopes->len)) {
		struct scope *scope = g_new(struct scope, 1);

		*scope = (struct scope){ .die = *die, .caller = is_inlined ? inner : NULL };
		g_ptr_array_add(map->scopes, scope);
		inner = scope;
	}
	collection->enclosing[depth + 1] = inner;
	return is_within_reach(tag, collection->reach);
}

static void scope_map_free(struct scope_map *map)
{
	if (!map)
		return;
	g_ptr_array_unref(map->scopes);
	range_map_free(map->index);
	g_free(map);
}

static void scope_free(void *scope)
{
	scope_map_free(((struct scope *)scope)->inlined);
	g_free(scope);
}

/* `function` is the root's own scope, or NULL for a unit. */
static struct scope_map *scope_map_new(struct dwarf_reading *reading, Dwarf_Die *root,
				       const struct scope *function, enum reach reach)
{
	struct scope_map *map = g_new(struct scope_map, 1);
	struct scope_collection collection = {
		{ reading->ranges_left, false }, map, reach, { function }
	};

	map->scopes = g_ptr_array_new_with_free_func(scope_free);
	map->index = range_map_new();
	map->is_damaged = !die_walk(root, collect, &collection) || collection.reading.met_damage;
	range_map_seal(map->index);
	reading->ranges_left = collection.reading.ranges_left;
	return map;
}

static struct scope *scope_map_find(const struct scope_map *map, uint64_t address)
{
	const uint32_t index = range_map_find(map->index, address);

	return index == NO_RANGE ? NULL : map->scopes->pdata[index];
}

static struct scope *function_at(struct dwarf_reading *reading, struct compile_unit *unit,
				 uint64_t address)
{
	if (!unit->top_functions)
		unit->top_functions = scope_map_new(reading, &unit->die, NULL, TOP_FUNCTIONS);

	struct scope *function = scope_map_find(unit->top_functions, address);

	if (function)
		return function;
	if (!unit->all_functions)
		unit->all_functions = scope_map_new(reading, &unit->die, NULL, ALL_FUNCTIONS);
	function = scope_map_find(unit->all_functions, address);
	reading->met_damage |= !function && unit->all_functions->is_damaged;
	return function;
}

const struct scope *unit_scope_at(struct dwarf_reading *reading, struct compile_unit *unit,
				  uint64_t address)
{
	struct scope *function = function_at(reading, unit, address);

	if (!function)
		return NULL;
	/* Without a sibling link, children that were cut short show only at the end of the unit. */
	reading->met_damage |=
		unit->top_functions->is_damaged && !dwarf_hasattr(&function->die, DW_AT_sibling);
	if (!function->inlined)
		function->inlined = scope_map_new(reading, &function->die, function, INLINED_CODE);
	/* What was read just before the damage showed may be garbage too. */
	if (function->inlined->is_damaged) {
		reading->met_damage = true;
		return function;
	}
	return scope_map_find(function->inlined, address) ?: function;
}

void unit_clear(struct compile_unit *unit)
{
	scope_map_free(unit->top_functions);
	scope_map_free(unit->all_functions);
}
