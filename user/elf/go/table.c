/* The layouts are those of pcHeader, moduledata, _func and inlinedCall in Go's runtime. */
#include "elf/go/table.h"

#include "base/units.h"
#include "elf/internal.h"
#include "elf/records.h"

#define MAX_DATA_BYTES (256 * MIB)
#define MAX_NAME_BYTES 4096
#define MAX_LIST_STEPS (1 << 18)
/* The runtime's functions come first. */
#define MAX_RUNTIME_FUNCTIONS 16384

#define INLINED_INDEX_LIST 2
#define INLINED_CALLS_DATA 3

static const struct go_version {
	uint32_t magic;
	uint8_t data_base_word; /* of moduledata.gofunc */
	uint8_t kind_offset;	/* of _func.funcID, which the flags and a count follow */
	uint8_t call_bytes, call_kind_offset, call_name_offset;
} versions[] = {
	{ 0xfffffff0, 38, 36, 20, 2, 12 }, /* 1.18 */
	{ 0xfffffff1, 40, 40, 16, 0, 4 },  /* from 1.20 */
};

struct go_slice {
	uint64_t address, length, capacity;
};

struct go_module {
	uint64_t header;
	struct go_slice names, units, files, lists, functions, index;
	uint64_t buckets, lowest_address, highest_address, text;
};

#define MODULE_WORDS 41

struct go_header {
	uint32_t magic;
	uint8_t zeros[2], instruction_bytes, pointer_bytes;
	uint64_t function_count, file_count, unused, names_offset;
};

struct go_record {
	uint32_t start, name, arguments, defer_return, frame_sizes, files, lines, list_count,
		first_file;
};

struct go_index_entry {
	uint32_t start, record;
};

struct go_table {
	struct elf_file *file;
	const struct go_version *version;
	struct go_header header;
	struct go_module module;
	uint64_t data_base;
	uint8_t wrapper_kind;
	struct go_function caller_of_c;
	struct elf_window index_window, record_window, name_window, list_window;
	char text[MAX_NAME_BYTES];
};

static bool read_at(struct go_table *table, struct elf_window *window, uint64_t address,
		    void *value, size_t size)
{
	return elf_window_read(window, table->file, address, value, size) == size;
}

#define READ(table, window, address, value) \
	read_at(table, &(table)->window, address, value, sizeof(*(value)))

static const char *read_text(struct go_table *table, struct go_slice part, uint32_t offset)
{
	for (size_t i = 0; i < MAX_NAME_BYTES && offset + i < part.length; i++) {
		if (!READ(table, name_window, part.address + offset + i, &table->text[i]))
			break;
		if (!table->text[i])
			return i && g_utf8_validate(table->text, i, NULL) ? table->text : NULL;
	}
	return NULL;
}

const char *go_function_name(struct go_table *table, uint32_t name)
{
	char before = '\0';

	if (name)
		READ(table, name_window, table->module.names.address + name - 1, &before);
	if (before || !read_text(table, table->module.names, name))
		return NULL;

	/* Go shows the types of a generic function as [...]. */
	char *open = strchr(table->text, '['), *close = strrchr(table->text, ']');

	if (open && close > open + strlen("...")) {
		char *end = mempcpy(open + 1, "...", strlen("..."));

		memmove(end, close, strlen(close) + 1);
	}
	return table->text;
}

const char *go_file_name(struct go_table *table, const struct go_function *function, int32_t index)
{
	const uint64_t entry = (uint64_t)function->first_file + index;
	uint32_t offset;

	if (index < 0 || entry >= table->module.units.length ||
	    !READ(table, record_window, table->module.units.address + 4 * entry, &offset))
		return NULL;
	return read_text(table, table->module.files, offset);
}

/* The entry, and the next one, whose start is its end. */
static bool read_entries(struct go_table *table, uint64_t number,
			 struct go_index_entry (*entries)[2])
{
	return READ(table, index_window, table->module.index.address + number * sizeof(**entries),
		    entries);
}

static bool read_function(struct go_table *table, uint64_t number, struct go_function *function,
			  uint8_t *kind)
{
	struct go_index_entry entries[2];
	struct go_record record;
	struct {
		uint8_t kind, flags, unused, data_count;
	} tail;
	uint32_t calls = UINT32_MAX;

	if (!read_entries(table, number, &entries))
		return false;

	const uint64_t at = table->module.functions.address + entries[0].record;
	const uint64_t lists = at + table->version->kind_offset + sizeof(tail);

	if (!READ(table, record_window, at, &record) || record.start != entries[0].start ||
	    !READ(table, record_window, lists - sizeof(tail), &tail))
		return false;
	*kind = tail.kind;
	*function = (struct go_function){
		.address = table->module.text + record.start,
		.size = entries[1].start - MIN(record.start, entries[1].start),
		.flags = tail.flags,
		.is_wrapper = tail.kind && tail.kind == table->wrapper_kind,
		.name = record.name,
		.frame_sizes = record.frame_sizes,
		.files = record.files,
		.lines = record.lines,
		.first_file = record.first_file,
	};
	if (record.list_count > INLINED_INDEX_LIST)
		READ(table, record_window, lists + 4ULL * INLINED_INDEX_LIST,
		     &function->inlined_indexes);
	if (tail.data_count > INLINED_CALLS_DATA)
		READ(table, record_window,
		     lists + 4ULL * record.list_count + 4ULL * INLINED_CALLS_DATA, &calls);
	function->inlined_calls = calls == UINT32_MAX ? 0 : table->data_base + calls;
	return true;
}

bool go_function_at(struct go_table *table, uint64_t address, struct go_function *function)
{
	uint64_t low = 0, high = table->header.function_count;
	struct go_index_entry entries[2];
	uint8_t kind;

	if (address < table->module.lowest_address || address >= table->module.highest_address)
		return false;
	while (high - low > 1) {
		const uint64_t middle = low + (high - low) / 2;

		if (!read_entries(table, middle, &entries))
			return false;
		*(table->module.text + entries[0].start <= address ? &low : &high) = middle;
	}
	/* Go's own linker also lists the C functions that it links, but knows nothing about them.
	 */
	return read_function(table, low, function, &kind) &&
	       address - function->address < function->size && function->frame_sizes;
}

const struct go_function *go_caller_of_c(const struct go_table *table)
{
	return table->caller_of_c.size ? &table->caller_of_c : NULL;
}

static bool read_varint(struct go_table *table, uint64_t *at, uint32_t *value)
{
	uint8_t byte;

	*value = 0;
	for (unsigned shift = 0; shift < 32 && READ(table, list_window, (*at)++, &byte);
	     shift += 7) {
		*value |= (uint32_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

/* A list is pairs of numbers: a change of the value, and for how many instructions that holds. */
int32_t go_value_at(struct go_table *table, const struct go_function *function, uint32_t list,
		    uint64_t address)
{
	uint64_t at = table->module.lists.address + list, end = function->address;
	uint32_t value = -1, change, length;

	for (unsigned step = 0; list && step < MAX_LIST_STEPS; step++) {
		if (!read_varint(table, &at, &change) || (!change && step) ||
		    !read_varint(table, &at, &length))
			break;
		value += -(change & 1) ^ change >> 1;
		end += (uint64_t)length * table->header.instruction_bytes;
		if (address < end)
			return value;
	}
	return -1;
}

bool go_inlined_call(struct go_table *table, const struct go_function *function, int32_t index,
		     struct go_inlined_call *call)
{
	const struct go_version *version = table->version;
	const uint64_t at = function->inlined_calls + (uint64_t)index * version->call_bytes;
	struct {
		uint32_t name, call_offset;
	} fields;
	uint8_t kind;

	if (!function->inlined_calls ||
	    !READ(table, record_window, at + version->call_kind_offset, &kind) ||
	    !READ(table, record_window, at + version->call_name_offset, &fields))
		return false;
	*call = (struct go_inlined_call){ fields.name, kind && kind == table->wrapper_kind,
					  function->address + fields.call_offset };
	return fields.call_offset < function->size;
}

/* The number that marks a wrapper differs between versions, but is always the highest. */
static void survey_runtime(struct go_table *table)
{
	struct go_function function;
	uint8_t kind, highest = 0;

	for (uint64_t i = 0; i < MIN(table->header.function_count, MAX_RUNTIME_FUNCTIONS) &&
			     !table->caller_of_c.size && read_function(table, i, &function, &kind);
	     i++) {
		highest = MAX(highest, kind);
		if (function.flags & GO_SWITCHES_STACKS &&
		    !g_strcmp0(go_function_name(table, function.name), "runtime.asmcgocall"))
			table->caller_of_c = function;
	}
	table->wrapper_kind = highest;
}

/* Not every linker also writes a relocated pointer in its place. */
static void relocate(struct elf_file *file, const Elf64_Shdr *section, uint64_t *words)
{
	Elf64_Shdr list;
	g_autofree Elf64_Rela *relocations =
		elf_file_section(file, ".rela.dyn", &list) && list.sh_size <= MAX_DATA_BYTES
			? elf_load_at(file, list.sh_offset, list.sh_size)
			: NULL;

	for (size_t i = 0; relocations && i < list.sh_size / sizeof(*relocations); i++) {
		const uint64_t word = (relocations[i].r_offset - section->sh_addr) / 8;

		if (word < section->sh_size / 8 && !ELF64_R_SYM(relocations[i].r_info))
			words[word] = relocations[i].r_addend;
	}
}

static bool adopt_module(struct go_table *table, const uint64_t *words)
{
	const struct go_module *module = (const struct go_module *)words;
	struct go_header *header = &table->header;

	if (module->names.address - module->header - sizeof(*header) > 256 ||
	    !READ(table, record_window, module->header, header) || header->pointer_bytes != 8 ||
	    module->header + header->names_offset != module->names.address ||
	    module->index.length != header->function_count + 1)
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(versions); i++) {
		if (versions[i].magic != header->magic)
			continue;
		table->version = &versions[i];
		table->module = *module;
		table->data_base = words[versions[i].data_base_word];
	}
	return table->version;
}

/* In a stripped program, nothing but its contents marks the runtime's description of the file. */
static bool find_module(struct go_table *table, const Elf64_Shdr *section)
{
	g_autofree uint64_t *words =
		section->sh_type == SHT_PROGBITS && section->sh_size <= MAX_DATA_BYTES
			? elf_load_at(table->file, section->sh_offset, section->sh_size)
			: NULL;

	if (words && table->file->header.e_type == ET_DYN)
		relocate(table->file, section, words);
	for (size_t i = 0; words && i + MODULE_WORDS <= section->sh_size / 8; i++)
		if (adopt_module(table, &words[i]))
			return true;
	return false;
}

struct go_table *elf_go_table(struct elf_file *file)
{
	Elf64_Shdr section;

	if (file->sought_go)
		return file->go;
	file->sought_go = true;
	if (!elf_is_64_bit(file) || !(elf_file_section(file, ".go.module", &section) ||
				      elf_file_section(file, ".noptrdata", &section)))
		return NULL;
	file->go = g_new0(struct go_table, 1);
	file->go->file = file;
	if (find_module(file->go, &section))
		survey_runtime(file->go);
	else
		g_clear_pointer(&file->go, g_free);
	return file->go;
}
