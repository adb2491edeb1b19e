#include "elf/dwarf/source.h"

#include <dwarf.h>

#include "elf/dwarf/function_name.h"
#include "elf/dwarf/scopes.h"
#include "elf/dwarf/sections.h"
#include "elf/go/frames.h"
#include "elf/symbols/symbols.h"
#include "elf/symbols/table.h"

struct source_lookup {
	struct dwarf_copy *own; /* NULL without DWARF */
	struct dwarf_copy *shared;
	struct dwarf_reading reading;
	GArray *units; /* struct compile_unit */
	struct range_map *unit_at;
	Dwarf_Aranges *listed_ranges; /* the compiler's own list of the same, or NULL */
	bool lacks_units;	      /* damage hides some units */
	struct die_parents *parents;
	GString *name;
	GStringChunk *strings; /* of the last answer */
};

static bool is_unit(Dwarf_Die *die)
{
	const int tag = dwarf_tag(die);

	return tag == DW_TAG_compile_unit || tag == DW_TAG_partial_unit ||
	       tag == DW_TAG_type_unit || tag == DW_TAG_skeleton_unit;
}

/* By each unit's own ranges, since clang writes no .debug_aranges. False if one was damaged. */
static bool list_units(struct source_lookup *lookup)
{
	Dwarf *dwarf = lookup->own->dwarf;
	struct dwarf_reading *reading = &lookup->reading;
	Dwarf_Off offset = 0, next;
	size_t header_size;
	int status;

	dwarf_getaranges(dwarf, &lookup->listed_ranges, NULL);
	reading->ranges_left = lookup->own->size;
	while (!(status = dwarf_nextcu(dwarf, offset, &next, &header_size, NULL, NULL, NULL))) {
		struct compile_unit unit = { 0 };

		if (next <= offset || !dwarf_offdie(dwarf, offset + header_size, &unit.die))
			return false;
		if (!is_unit(&unit.die))
			reading->met_damage = true;
		else if (add_ranges_of(reading, &unit.die, lookup->unit_at, lookup->units->len))
			g_array_append_val(lookup->units, unit);
		offset = next;
	}
	return status > 0 && !reading->met_damage;
}

bool source_lookup_load(struct elf_file *file, struct elf_file *shared)
{
	static const char *const sections[] = { "info",	    "abbrev",	"str",	"str_offsets",
						"line",	    "line_str", "addr", "ranges",
						"rnglists", "aranges",	NULL };
	struct elf_file *holder = file->debug ?: file;
	struct source_lookup *lookup = g_new0(struct source_lookup, 1);
	/* An object file's DWARF has yet to be relocated. */
	const bool has_dwarf =
		elf_has_debug_section(holder, "info") && file->header.e_type != ET_REL;

	source_lookup_free(file->source);
	file->source = lookup;
	lookup->units = g_array_new(FALSE, FALSE, sizeof(struct compile_unit));
	g_array_set_clear_func(lookup->units, (GDestroyNotify)unit_clear);
	lookup->unit_at = range_map_new();
	lookup->parents = die_parents_new();
	lookup->name = g_string_new(NULL);
	lookup->strings = g_string_chunk_new(1024);
	lookup->own = has_dwarf ? dwarf_copy_sections(holder, sections) : NULL;
	lookup->shared = lookup->own && shared ? dwarf_copy_sections(shared, sections) : NULL;
	if (lookup->shared)
		dwarf_setalt(lookup->own->dwarf, lookup->shared->dwarf);
	lookup->lacks_units = lookup->own && !list_units(lookup);
	range_map_seal(lookup->unit_at);
	return lookup->own || !has_dwarf;
}

struct Dwarf *source_lookup_dwarf(const struct elf_file *file)
{
	return file->source && file->source->own ? file->source->own->dwarf : NULL;
}

void source_lookup_free(struct source_lookup *lookup)
{
	if (!lookup)
		return;
	g_string_chunk_free(lookup->strings);
	g_string_free(lookup->name, TRUE);
	die_parents_free(lookup->parents);
	range_map_free(lookup->unit_at);
	g_array_unref(lookup->units);
	dwarf_copy_free(lookup->own);
	dwarf_copy_free(lookup->shared);
	g_free(lookup);
}

static bool is_listed(const struct source_lookup *lookup, uint64_t address)
{
	Dwarf_Arange *range = dwarf_getarange_addr(lookup->listed_ranges, address);
	Dwarf_Addr start;

	return dwarf_getarangeinfo(range, &start, NULL, NULL) == 0 && start;
}

static struct compile_unit *unit_at(struct source_lookup *lookup, uint64_t address)
{
	const uint32_t index = range_map_find(lookup->unit_at, address);

	if (index != NO_RANGE)
		return &g_array_index(lookup->units, struct compile_unit, index);
	lookup->reading.met_damage |= lookup->lacks_units || is_listed(lookup, address);
	return NULL;
}

/* The path is NULL if an entry names a file that the unit does not have. */
static struct source_frame position(struct source_lookup *lookup, struct compile_unit *unit,
				    const char *path, uint32_t line)
{
	Dwarf_Attribute attribute;

	if (!path) {
		lookup->reading.met_damage = true;
		return (struct source_frame){ 0 };
	}

	const char *folder = dwarf_formstring(dwarf_attr(&unit->die, DW_AT_comp_dir, &attribute));

	if (path[0] != '/' && folder && folder[0] == '/') {
		g_autofree char *joined = g_build_filename(folder, path, NULL);

		path = g_string_chunk_insert(lookup->strings, joined);
	}
	return (struct source_frame){ .file = path, .line = line };
}

/* NULL if the table of lines is damaged, which libdw would find out anew each time. */
static Dwarf_Files *files_of(struct compile_unit *unit)
{
	Dwarf_Files *files = NULL;

	unit->has_bad_lines = unit->has_bad_lines || dwarf_getsrcfiles(&unit->die, &files, NULL);
	return files;
}

static struct source_frame position_at(struct source_lookup *lookup, struct compile_unit *unit,
				       uint64_t address)
{
	Dwarf_Line *row = files_of(unit) ? dwarf_getsrc_die(&unit->die, address) : NULL;
	int line;

	lookup->reading.met_damage |= unit->has_bad_lines;
	if (!row || dwarf_lineno(row, &line) != 0)
		return (struct source_frame){ 0 };
	return position(lookup, unit, dwarf_linesrc(row, NULL, NULL), line);
}

static bool read_number(Dwarf_Die *die, unsigned name, Dwarf_Word *value)
{
	Dwarf_Attribute attribute;

	return dwarf_formudata(dwarf_attr(die, name, &attribute), value) == 0;
}

static struct source_frame position_of_call(struct source_lookup *lookup, struct compile_unit *unit,
					    Dwarf_Die *inlined)
{
	Dwarf_Word file, line = 0;

	if (!read_number(inlined, DW_AT_call_file, &file))
		return (struct source_frame){ 0 };
	read_number(inlined, DW_AT_call_line, &line);
	return position(lookup, unit, dwarf_filesrc(files_of(unit), file, NULL, NULL), line);
}

static const char *name_of(struct source_lookup *lookup, Dwarf_Die *function)
{
	lookup->reading.met_damage |= !function_name_read(lookup->name, function, lookup->parents);
	return lookup->name->len ? g_string_chunk_insert(lookup->strings, lookup->name->str) : NULL;
}

/*
 * The last frame is the real function, which the symbol names if there is one. Past the capacity it
 * is overwritten, so that it is never left out.
 */
static size_t frames_in_unit(struct source_lookup *lookup, struct compile_unit *unit,
			     uint64_t address, bool has_symbol, struct source_frame *frames)
{
	size_t last = 0;

	frames[0] = position_at(lookup, unit, address);
	for (const struct scope *scope = unit_scope_at(&lookup->reading, unit, address); scope;
	     scope = scope->caller) {
		Dwarf_Die die = scope->die;

		if (scope->caller || !has_symbol)
			frames[last].function = name_of(lookup, &die);
		if (scope->caller) {
			last = MIN(last + 1, MAX_SOURCE_FRAMES - 1);
			frames[last] = position_of_call(lookup, unit, &die);
		}
	}
	return last + 1;
}

/* A linker adds the version to a name. */
static size_t length_without_suffix(const char *name)
{
	return MIN(elf_length_without_clone_suffix(name), 1 + strcspn(name + 1, "@"));
}

/* Compilers write names in UTF-8. Damage to a table of strings shows in no other way. */
static bool drop_garbage(struct source_frame *frames, size_t count)
{
	bool had_any = false;

	for (size_t i = 0; i < count; i++) {
		if (frames[i].function && !g_utf8_validate(frames[i].function, -1, NULL)) {
			frames[i] = (struct source_frame){ 0 };
			had_any = true;
		}
	}
	return had_any;
}

void elf_source_at(struct elf_file *file, uint64_t address, struct source_frames *source)
{
	if (!file->source)
		source_lookup_load(file, NULL);
	address &= ~thumb_bit(file);

	struct source_lookup *lookup = file->source;
	struct source_frame *frames = source->frames;
	struct elf_function function;
	/* The symbol has the public name, and for a static C++ function the parameters. */
	const bool has_symbol = elf_innermost_function_at(file, address, &function);

	g_string_chunk_clear(lookup->strings);
	if (go_source_at(file, address, lookup->strings, source))
		return;
	lookup->reading.met_damage = false;

	struct compile_unit *unit = unit_at(lookup, address);

	frames[0] = (struct source_frame){ 0 };
	source->count = unit ? frames_in_unit(lookup, unit, address, has_symbol, frames) : 1;
	if (has_symbol)
		frames[source->count - 1].function = g_string_chunk_insert_len(
			lookup->strings, function.name, length_without_suffix(function.name));
	source->is_damaged = drop_garbage(frames, source->count) || lookup->reading.met_damage;
	if (source->count == 1 && !frames[0].function && !frames[0].file)
		source->count = 0;
}
