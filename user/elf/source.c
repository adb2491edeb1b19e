/* Source lines and inlined frames. A compilation unit is indexed when an address first lands in it.
 */
#include "elf/source.h"

#include <dwarf.h>

#include "elf/debug.h"
#include "elf/dwarf.h"
#include "elf/ranges.h"
#include "elf/symbols.h"
#include "elf/table.h"

#define MAX_DIE_DEPTH 256

/* A function, or one inlined copy of it. */
struct scope {
	Dwarf_Die die;
	uint32_t caller; /* the scope that it was inlined into, or NO_RANGE */
};

struct unit {
	Dwarf_Die die;
	GArray *scopes;
	struct range_map *scope_at;
	Dwarf_Off walked_to;
};

struct source_lookup {
	struct dwarf_copy *own; /* NULL without DWARF */
	struct dwarf_copy *shared;
	GArray *units;
	struct range_map *unit_at;
	uint64_t ranges_left;  /* a range takes bytes of the file, unless it is hostile and shares
				  them */
	GStringChunk *strings; /* of the last answer */
};

/* Neighbours are joined, lest the second seem nested in a scope that spans both. */
static bool add_ranges(struct source_lookup *lookup, struct range_map *map, Dwarf_Die *die,
		       uint32_t value)
{
	Dwarf_Addr base, start, end, run_start = 0, run_end = 0;

	for (ptrdiff_t next = 0;
	     lookup->ranges_left && (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;
	     lookup->ranges_left--) {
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
	return run_end;
}

static bool may_hold_code(int tag)
{
	switch (tag) {
	case DW_TAG_subprogram:
	case DW_TAG_inlined_subroutine:
	case DW_TAG_lexical_block:
	case DW_TAG_try_block:
	case DW_TAG_catch_block:
	case DW_TAG_namespace:
	case DW_TAG_module:
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_enumeration_type:
		return true;
	default:
		return false;
	}
}

static void collect_scopes(struct source_lookup *lookup, struct unit *unit, Dwarf_Die *parent,
			   uint32_t enclosing, int depth)
{
	Dwarf_Die die;

	if (depth == MAX_DIE_DEPTH || dwarf_child(parent, &die) != 0)
		return;
	/* A damaged sibling link may lead back to what has been walked. */
	for (int done = 0; !done && dwarf_dieoffset(&die) > unit->walked_to;
	     done = dwarf_siblingof(&die, &die)) {
		const int tag = dwarf_tag(&die);
		const bool is_inlined = tag == DW_TAG_inlined_subroutine;
		uint32_t inner = enclosing;

		unit->walked_to = dwarf_dieoffset(&die);
		if ((is_inlined || tag == DW_TAG_subprogram) &&
		    add_ranges(lookup, unit->scope_at, &die, unit->scopes->len)) {
			const struct scope scope = { die, is_inlined ? enclosing : NO_RANGE };

			inner = unit->scopes->len;
			g_array_append_val(unit->scopes, scope);
		}
		if (may_hold_code(tag))
			collect_scopes(lookup, unit, &die, inner, depth + 1);
	}
}

static struct unit *unit_at(struct source_lookup *lookup, uint64_t address)
{
	const uint32_t index = range_map_find(lookup->unit_at, address);

	if (index == NO_RANGE)
		return NULL;

	struct unit *unit = &g_array_index(lookup->units, struct unit, index);

	if (!unit->scopes) {
		unit->scopes = g_array_new(FALSE, FALSE, sizeof(struct scope));
		unit->scope_at = range_map_new();
		collect_scopes(lookup, unit, &unit->die, NO_RANGE, 0);
		range_map_seal(unit->scope_at);
	}
	return unit;
}

static void unit_clear(void *pointer)
{
	struct unit *unit = pointer;

	g_clear_pointer(&unit->scopes, g_array_unref);
	range_map_free(unit->scope_at);
}

static bool is_unit(Dwarf_Die *die)
{
	const int tag = dwarf_tag(die);

	return tag == DW_TAG_compile_unit || tag == DW_TAG_partial_unit ||
	       tag == DW_TAG_type_unit || tag == DW_TAG_skeleton_unit;
}

/* Reading them all would take too long, so the first stands for the rest. */
static bool has_sound_line_tables(const struct source_lookup *lookup)
{
	struct unit *first = (struct unit *)lookup->units->data;
	Dwarf_Lines *lines;
	size_t count;

	return !lookup->units->len || !dwarf_hasattr(&first->die, DW_AT_stmt_list) ||
	       dwarf_getsrclines(&first->die, &lines, &count) == 0;
}

/* By each unit's own ranges, since clang writes no .debug_aranges. */
static bool list_units(struct source_lookup *lookup)
{
	Dwarf *dwarf = lookup->own->dwarf;
	Dwarf_Off offset = 0, next;
	size_t header_size;
	int status;

	lookup->ranges_left = lookup->own->size / 2;
	while (!(status = dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL))) {
		struct unit unit = { 0 };

		if (next <= offset || !dwarf_offdie(dwarf, offset + header_size, &unit.die) ||
		    (!offset && !is_unit(&unit.die)))
			return false;
		if (add_ranges(lookup, lookup->unit_at, &unit.die, lookup->units->len))
			g_array_append_val(lookup->units, unit);
		offset = next;
	}
	return status > 0;
}

bool source_lookup_load(struct elf_file *file, struct elf_file *shared)
{
	static const char *const sections[] = { "info",	    "abbrev",	"str",	"str_offsets",
						"line",	    "line_str", "addr", "ranges",
						"rnglists", NULL };
	struct elf_file *holder = file->debug ? file->debug : file;
	struct source_lookup *lookup = g_new0(struct source_lookup, 1);
	bool is_sound = true;

	source_lookup_free(file->source);
	file->source = lookup;
	lookup->units = g_array_new(FALSE, FALSE, sizeof(struct unit));
	g_array_set_clear_func(lookup->units, unit_clear);
	lookup->unit_at = range_map_new();
	lookup->strings = g_string_chunk_new(1024);
	/* An object file's DWARF has yet to be relocated. */
	if (elf_has_debug_section(holder, "info") && file->header.e_type != ET_REL) {
		lookup->own = dwarf_copy_sections(holder, sections);
		lookup->shared =
			lookup->own && shared ? dwarf_copy_sections(shared, sections) : NULL;
		if (lookup->shared)
			dwarf_setalt(lookup->own->dwarf, lookup->shared->dwarf);
		is_sound = lookup->own && list_units(lookup) && has_sound_line_tables(lookup);
	}
	range_map_seal(lookup->unit_at);
	if (!is_sound)
		g_clear_pointer(&lookup->own, dwarf_copy_free);
	return is_sound;
}

void source_lookup_free(struct source_lookup *lookup)
{
	if (!lookup)
		return;
	g_string_chunk_free(lookup->strings);
	range_map_free(lookup->unit_at);
	g_array_unref(lookup->units);
	dwarf_copy_free(lookup->own);
	dwarf_copy_free(lookup->shared);
	g_free(lookup);
}

static const char *text_attribute(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static bool number_attribute(Dwarf_Die *die, unsigned name, Dwarf_Word *value)
{
	Dwarf_Attribute attribute;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), value) == 0;
}

static const char *function_name(Dwarf_Die *die)
{
	static const unsigned names[] = { DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name };
	const char *name = NULL;

	for (size_t i = 0; !name && i < G_N_ELEMENTS(names); i++)
		name = text_attribute(die, names[i]);
	return name;
}

static const char *full_path(struct source_lookup *lookup, struct unit *unit, const char *path)
{
	if (!path || path[0] == '/')
		return path;

	const char *folder = text_attribute(&unit->die, DW_AT_comp_dir);

	if (!folder || folder[0] != '/')
		return path;

	g_autofree char *joined = g_build_filename(folder, path, NULL);

	return g_string_chunk_insert(lookup->strings, joined);
}

static struct source_frame position_at(struct source_lookup *lookup, struct unit *unit,
				       uint64_t address)
{
	Dwarf_Line *row = dwarf_getsrc_die(&unit->die, address);
	int line;

	if (!row || dwarf_lineno(row, &line) != 0)
		return (struct source_frame){ 0 };
	return (struct source_frame){
		.file = full_path(lookup, unit, dwarf_linesrc(row, NULL, NULL)),
		.line = line,
	};
}

static struct source_frame position_of_call(struct source_lookup *lookup, struct unit *unit,
					    Dwarf_Die *inlined)
{
	struct source_frame frame = { 0 };
	Dwarf_Files *files;
	Dwarf_Word value;

	if (number_attribute(inlined, DW_AT_call_file, &value) &&
	    dwarf_getsrcfiles(&unit->die, &files, NULL) == 0)
		frame.file = full_path(lookup, unit, dwarf_filesrc(files, value, NULL, NULL));
	if (frame.file && number_attribute(inlined, DW_AT_call_line, &value))
		frame.line = value;
	return frame;
}

/* Past the capacity the last frame is overwritten, so that the real function is never left out. */
static size_t frames_in_unit(struct source_lookup *lookup, struct unit *unit, uint64_t address,
			     struct source_frame *frames, size_t capacity)
{
	uint32_t index = range_map_find(unit->scope_at, address);
	size_t last = 0;

	frames[0] = position_at(lookup, unit, address);
	while (index != NO_RANGE) {
		struct scope *scope = &g_array_index(unit->scopes, struct scope, index);

		frames[last].function = function_name(&scope->die);
		index = scope->caller;
		if (index != NO_RANGE) {
			last = MIN(last + 1, capacity - 1);
			frames[last] = position_of_call(lookup, unit, &scope->die);
		}
	}
	return last + 1;
}

/* Compilers name the copies and parts that they make of a function, and linkers its version. */
static size_t length_without_suffix(const char *name)
{
	static const char *const suffixes[] = { "isra", "constprop", "part",	   "cold",
						"llvm", "lto_priv",  "localalias", "__uniq" };

	for (const char *dot = name; (dot = strchr(dot + 1, '.'));) {
		const size_t length = strcspn(dot + 1, ".");
		const char *after = dot + 1 + length;

		for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
			if (length == strlen(suffixes[i]) &&
			    strncmp(dot + 1, suffixes[i], length) == 0 &&
			    (!*after || g_ascii_isdigit(after[1])))
				return dot - name;
		}
	}
	return 1 + strcspn(name + 1, "@");
}

size_t elf_source_frames(struct elf_file *file, uint64_t address, struct source_frame *frames,
			 size_t capacity)
{
	if (!file->source)
		source_lookup_load(file, NULL);
	address &= ~thumb_bit(file);

	struct source_lookup *lookup = file->source;
	struct unit *unit = lookup->own ? unit_at(lookup, address) : NULL;
	struct elf_function function;
	size_t count = 1;

	g_string_chunk_clear(lookup->strings);
	frames[0] = (struct source_frame){ 0 };
	if (unit)
		count = frames_in_unit(lookup, unit, address, frames, capacity);
	/* The symbol has the public name, and for a static C++ function the whole name. */
	if (elf_function_at(file, address, &function))
		frames[count - 1].function = g_string_chunk_insert_len(
			lookup->strings, function.name, length_without_suffix(function.name));
	return count > 1 || frames[0].function || frames[0].file ? count : 0;
}
