#include "memory/scan/python/variables.h"

#include "memory/scan/python/view.h"
#include "target/allocator.h"
#include "target/python/text.h"

/* A program has thousands of variables. One is a holder if it leads to this much. */
#define MIN_HOLDER_BYTES (64 * KIB)
#define MAX_LOCALS 1024
#define MAX_ENTRIES (1 << 16)

/* These are the same in every version. */
#define MODULE_DICT 16
#define DICT_KEYS 32

struct variable {
	uint32_t block;
	uint64_t name;	 /* a str: the global's name, or that of the local's function */
	uint64_t module; /* a str: the name of the global's module; 0 for a local */
	char *text;
};

struct variable_search {
	struct python_memory memory;
	const struct python_version *version;
	const struct block_set *blocks;
	GArray *variables;	      /* struct variable */
	GArray *module_blocks;	      /* uint32_t: of modules and their dicts */
	struct flat_table used_names; /* uint64_t: each str by which code refers to a global */
};

static uint64_t word_at(struct variable_search *search, uint64_t address)
{
	return python_word(&search->memory, address);
}

/* A new array of words, or NULL. */
static uint64_t *words_at(struct variable_search *search, uint64_t address, uint64_t count)
{
	g_autofree uint64_t *words = g_new(uint64_t, count);

	return python_view(&search->memory, words, address, count * WORD_BYTES)
		       ? g_steal_pointer(&words)
		       : NULL;
}

/* A new copy of a str, or NULL. */
static char *text_at(struct variable_search *search, uint64_t object)
{
	struct python_text text;
	uint8_t contents[PYTHON_NAME_BYTES];

	python_find_contents(&search->memory, &search->version->layout, object, PYTHON_NAME, &text);
	if (!text.width || text.width > sizeof(gunichar) ||
	    !python_view(&search->memory, contents, text.address, text.bytes) ||
	    !python_is_alive(word_at(search, object)))
		return NULL;
	return python_text_to_utf8(&text, contents);
}

static void add_variable(struct variable_search *search, uint64_t value, uint64_t name,
			 uint64_t module)
{
	const struct variable variable = { block_set_find(search->blocks, value, NULL), name,
					   .module = module };

	if (variable.block != NO_BLOCK)
		g_array_append_val(search->variables, variable);
}

/* Each entry ends with its key and its value. */
struct dict_entries {
	uint64_t address;
	uint64_t count;
	uint64_t words; /* of each */
};

static struct dict_entries find_entries(struct variable_search *search, uint64_t keys)
{
	const uint64_t sizes = word_at(search, keys + 8);

	if (!search->version->heap.has_short_dict_entries) {
		const uint64_t index_bytes = sizes <= UINT8_MAX ? 1 : sizes <= UINT16_MAX ? 2 : 4;

		return (struct dict_entries){ keys + 40 + sizes * index_bytes,
					      word_at(search, keys + 32), 3 };
	}

	const unsigned log2_index_bytes = sizes >> 8 & 63;
	const bool has_hashes = !(uint8_t)(sizes >> 16);

	return (struct dict_entries){ keys + 32 + (UINT64_C(1) << log2_index_bytes),
				      word_at(search, keys + 24), 2 + has_hashes };
}

static void add_module_block(struct variable_search *search, uint64_t address)
{
	const uint32_t block = block_set_find(search->blocks, address, NULL);

	if (block != NO_BLOCK)
		g_array_append_val(search->module_blocks, block);
}

static void add_globals(struct variable_search *search, uint64_t module)
{
	const uint64_t dict = word_at(search, module + MODULE_DICT);
	const struct dict_entries entries = find_entries(search, word_at(search, dict + DICT_KEYS));
	const uint64_t words = MIN(entries.count, MAX_ENTRIES) * entries.words;
	g_autofree uint64_t *table = words_at(search, entries.address, words);
	/* A module is given its name before anything else. */
	g_autofree char *first_key = table ? text_at(search, table[entries.words - 2]) : NULL;

	add_module_block(search, module);
	add_module_block(search, dict);
	if (g_strcmp0(first_key, "__name__") != 0 || !table[entries.words - 1])
		return;
	for (uint64_t end = entries.words; end <= words; end += entries.words)
		add_variable(search, table[end - 1], table[end - 2], table[entries.words - 1]);
}

static void add_used_names(struct variable_search *search, uint64_t code)
{
	const uint64_t tuple = word_at(search, code + search->version->heap.code_names);
	const uint64_t count = MIN(word_at(search, tuple + PYTHON_OBJECT_LENGTH), MAX_ENTRIES);
	g_autofree uint64_t *names =
		words_at(search, tuple + search->version->heap.tuple_items, count);

	for (uint64_t i = 0; names && i < count; i++)
		if (names[i])
			FLAT_ENSURE(&search->used_names, uint64_t, names[i]);
}

static void search_objects(struct variable_search *search, const struct heap_graph *graph,
			   struct scan_names *names)
{
	const uint32_t module_class = scan_names_find_class(names, "module");
	const uint32_t code_class = scan_names_find_class(names, "code");

	FOR_EACH_BLOCK(block, search->blocks) {
		const struct block_type type = heap_graph_type_of(graph, block.number);

		if (type.shape == SHAPE_PYTHON_COLLECTED && type.class == module_class)
			add_globals(search, block.range.start + PYTHON_LINK_WORDS * WORD_BYTES);
		else if (type.shape == SHAPE_PYTHON && type.class == code_class)
			add_used_names(search, block.range.start);
	}
}

static void add_locals(struct variable_search *search, uint64_t frame)
{
	const struct python_version *version = search->version;

	for (int depth = 0; frame && depth < PYTHON_MAX_FRAMES; depth++) {
		struct python_frame read;
		struct python_buffer buffer;
		const struct python_links links =
			python_read_frame(&search->memory, &buffer, &version->layout, frame, &read);
		const uint64_t code = links.code;

		if (read.flags & PYTHON_BROKEN ||
		    (code && !python_is_code(&search->memory, &version->layout, code)))
			return;

		const uint32_t count =
			code ? python_int(&search->memory, code + version->heap.code_local_count)
			     : 0;
		const uint64_t function =
			word_at(search, code + version->layout.code.texts[PYTHON_NAME]);
		g_autofree uint64_t *locals = words_at(search, frame + version->heap.frame_locals,
						       MIN(count, MAX_LOCALS));

		for (uint32_t i = 0; locals && i < MIN(count, MAX_LOCALS); i++)
			add_variable(search, locals[i], function, 0);
		frame = links.caller;
	}
}

static void search_threads(struct variable_search *search, const struct code_mapping *code)
{
	const struct python_interpreter *file = object_traits(code->object)->python;
	const struct python_process python = { code->bias + file->runtime, .layout = file->layout };
	const struct python_layout *layout = &python.layout;
	uint64_t interpreter = python_first_interpreter(&search->memory, &python);
	int threads = 0;

	for (int i = 0; interpreter && i < PYTHON_MAX_INTERPRETERS; i++) {
		for (uint64_t state =
			     word_at(search, interpreter + layout->interpreter.first_thread);
		     state && threads++ < PYTHON_MAX_THREADS;
		     state = word_at(search, state + layout->thread.next))
			add_locals(search, python_innermost_frame(&search->memory, layout, state));
		interpreter = word_at(search, interpreter + layout->interpreter.next);
	}
}

/* A global's name that no code spells out has been made at run time, perhaps from data. */
static char *variable_text(struct variable_search *search, const struct variable *variable)
{
	if (!variable->name ||
	    (variable->module && !FLAT_FIND(&search->used_names, uint64_t, variable->name)))
		return NULL;

	g_autofree char *name = text_at(search, variable->name);
	g_autofree char *module = variable->module ? text_at(search, variable->module) : NULL;

	if (!name || (variable->module && !module))
		return NULL;
	return module ? g_strconcat(module, ".", name, NULL)
		      : g_strconcat("locals of ", name, "()", NULL);
}

/* What other variables and the modules lead to does not count towards a variable's size. */
static void name_large_variables(struct variable_search *search, const struct heap_graph *graph)
{
	struct flat_table ends = { 0 };
	struct flat_table sizes = { 0 };

	FOR_EACH(const uint32_t, block, search->module_blocks)
		FLAT_ENSURE(&ends, uint64_t, *block + UINT64_C(1));
	FOR_EACH(struct variable, variable, search->variables)
		if (FLAT_FIND(&ends, uint64_t, variable->block + UINT64_C(1)))
			variable->name = 0;
	FOR_EACH(const struct variable, variable, search->variables)
		FLAT_ENSURE(&ends, uint64_t, variable->block + UINT64_C(1));
	FOR_EACH(struct variable, variable, search->variables) {
		struct known_size {
			uint64_t key;
			uint64_t bytes;
		} *size = FLAT_ENSURE(&sizes, struct known_size, variable->block + UINT64_C(1));

		if (variable->name && !size->bytes)
			size->bytes = heap_graph_bytes_behind(graph, variable->block, &ends,
							      MIN_HOLDER_BYTES);
		if (size->bytes >= MIN_HOLDER_BYTES)
			variable->text = variable_text(search, variable);
	}
	flat_clear(&sizes);
	flat_clear(&ends);
}

/* Of several variables with one value, every scan must choose the same. Globals go first. */
static int by_precedence(const void *a, const void *b)
{
	const struct variable *left = a, *right = b;

	return !left->module - !right->module ?: g_strcmp0(left->text, right->text);
}

void python_variables_mark(const struct heap_snapshot *snapshot, const struct heap_graph *graph,
			   struct scan_names *names, struct holder_tree *tree)
{
	g_autoptr(GArray) variables = g_array_new(false, false, sizeof(struct variable));
	g_autoptr(GArray) module_blocks = g_array_new(false, false, sizeof(uint32_t));
	struct variable_search search = {
		.memory = { snapshot->memory },
		.version = object_traits(snapshot->python->object)->python->version,
		.blocks = snapshot->listing.blocks,
		.variables = variables,
		.module_blocks = module_blocks,
	};
	const uint32_t modules =
		holder_tree_root(tree, scan_names_add_root(names, g_strdup("Python's modules")));

	search_objects(&search, graph, names);
	search_threads(&search, snapshot->python);
	name_large_variables(&search, graph);
	flat_clear(&search.used_names);
	g_array_sort(variables, by_precedence);
	FOR_EACH(const struct variable, variable, variables)
		if (variable->text)
			holder_tree_add(
				tree,
				holder_tree_root(tree, scan_names_add_root(names, variable->text)),
				variable->block);
	FOR_EACH(const uint32_t, block, module_blocks)
		holder_tree_add(tree, modules, *block);
	holder_tree_mark_by_starts(tree);
}
