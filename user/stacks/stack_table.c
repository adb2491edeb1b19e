#include "stacks/stack_table.h"

#include "base/flat_table.h"
#include "elf/linkage.h"
#include "unwind/cfi.h"
#include "unwind/step.h"

/* So that one large file does not keep the others open. */
#define MAX_NAMING_THREADS 4

/* An object that stacks pass through. */
struct code_file {
	uint32_t module;
	struct module_names *names;
	struct cfi *cfi;	  /* NULL until a rule is needed */
	struct flat_table points; /* struct known_point */
};

struct known_point {
	uint64_t key; /* the address, plus 1 */
	struct code_point point;
};

struct edge {
	uint64_t key; /* the caller and the location */
	stack_id callee;
};

struct stack_table {
	struct stack_budget *budget;
	GHashTable *files; /* struct object * to struct code_file * */
	GArray *modules;   /* struct code_module */
	GArray *locations; /* struct unnamed_location, by location */
	GStringChunk *names;
	GHashTable *python_lines;     /* struct frame * to its location */
	GHashTable *jit_functions[2]; /* a name to its location, by skips_callers */
	GArray *nodes;		      /* struct stack_node */
	struct flat_table edges;
	bool has_gaps;		     /* some location skips callers */
	GThreadPool *naming_threads; /* take a struct module_names */

	/* The previous stack, outermost first: the next one mostly begins like it. */
	size_t recent_depth;
	uint32_t recent_locations[MAX_STACK_DEPTH];
	stack_id recent_stacks[MAX_STACK_DEPTH];
};

static void code_file_free(void *element)
{
	struct code_file *file = element;

	cfi_close(file->cfi);
	module_names_free(file->names);
	flat_clear(&file->points);
	g_free(file);
}

static void flush_names(void *names, G_GNUC_UNUSED void *context)
{
	module_names_flush(names);
}

static guint hash_frame(const void *key)
{
	const struct frame *frame = key;

	return (g_str_hash(frame->function) * 31 + g_str_hash(frame->file ?: "")) * 31 +
	       frame->line;
}

static gboolean are_equal_frames(const void *a, const void *b)
{
	const struct frame *one = a;
	const struct frame *other = b;

	return one->line == other->line && g_str_equal(one->function, other->function) &&
	       !g_strcmp0(one->file, other->file);
}

struct stack_table *stack_table_new(struct stack_budget *budget)
{
	struct stack_table *table = g_new0(struct stack_table, 1);

	table->budget = budget;
	table->files = g_hash_table_new_full(NULL, NULL, NULL, code_file_free);
	table->modules = g_array_new(FALSE, FALSE, sizeof(struct code_module));
	table->locations = g_array_new(FALSE, FALSE, sizeof(struct unnamed_location));
	table->names = g_string_chunk_new(4096);
	table->python_lines = g_hash_table_new_full(hash_frame, are_equal_frames, g_free, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(table->jit_functions); i++)
		table->jit_functions[i] = g_hash_table_new(g_str_hash, g_str_equal);
	table->nodes = g_array_new(FALSE, TRUE, sizeof(struct stack_node));
	g_array_set_size(table->nodes, NO_STACK + 1);
	table->naming_threads =
		g_thread_pool_new(flush_names, NULL, MAX_NAMING_THREADS, FALSE, NULL);
	return table;
}

void stack_table_free(struct stack_table *table)
{
	if (!table)
		return;
	g_thread_pool_free(table->naming_threads, TRUE, TRUE);
	flat_clear(&table->edges);
	g_array_unref(table->nodes);
	g_hash_table_unref(table->python_lines);
	for (size_t i = 0; i < G_N_ELEMENTS(table->jit_functions); i++)
		g_hash_table_unref(table->jit_functions[i]);
	g_string_chunk_free(table->names);
	g_array_unref(table->locations);
	g_array_unref(table->modules);
	g_hash_table_unref(table->files);
	g_free(table);
}

static struct code_file *code_file_of(struct stack_table *table, struct object *object)
{
	struct code_file *file = g_hash_table_lookup(table->files, object);

	if (file)
		return file;

	struct code_module module = { .object = object, .names = module_names_new(object) };

	file = g_new0(struct code_file, 1);
	file->names = module.names;
	if (object->elf && object_is_intact(object)) {
		g_autofree char *soname = elf_soname(object->elf);

		module.build_id = elf_file_build_id(object->elf);
		module.soname = soname ? g_string_chunk_insert(table->names, soname) : NULL;
	}
	file->module = g_array_append_val(table->modules, module)->len - 1;
	g_hash_table_insert(table->files, object, file);
	return file;
}

static uint32_t add_location(struct stack_table *table, struct unnamed_location unnamed)
{
	table->has_gaps |= unnamed.skips_callers;
	table->budget->bytes_left -= COST_OF_LOCATION;
	return g_array_append_val(table->locations, unnamed)->len - 1;
}

struct code_point stack_table_file_point(struct stack_table *table, struct object *object,
					 uint64_t address)
{
	struct code_file *file = code_file_of(table, object);
	struct known_point *known = FLAT_FIND(&file->points, struct known_point, address + 1);

	if (known)
		return known->point;
	if (stack_budget_is_spent(table->budget))
		return (struct code_point){ .location = NO_ROOM };

	/* Unreadable code may well have no frame pointers, and so gets no rule. */
	struct code_point point = { .rule.kind = RULE_NONE };

	if (object->elf && object_is_intact(object)) {
		file->cfi = file->cfi ?: cfi_open(object->elf);
		point.rule = cfi_rule(file->cfi, address);
	}

	const bool follows_call = point.rule.kind != RULE_SIGNAL &&
				  point.rule.kind != RULE_PLANTED &&
				  !(point.rule.flags & FOLLOWS_NO_CALL);
	struct unnamed_location unnamed = { .module = file->module,
					    .address = follows_call ? address : address + 1 };

	/* The signal trampoline's symbol, if there is one, has no size. */
	if (point.rule.kind == RULE_SIGNAL)
		unnamed.name = "[signal]";
	else
		unnamed.index = module_names_add(file->names, unnamed.address);
	unnamed.skips_callers = point.rule.flags & SKIPS_CALLERS;
	point.location = add_location(table, unnamed);
	return FLAT_ENSURE(&file->points, struct known_point, address + 1)->point = point;
}

void stack_table_let_go(struct stack_table *table, struct object *object)
{
	const struct code_file *file = g_hash_table_lookup(table->files, object);

	if (!file)
		return;
	module_names_close(file->names);
	g_thread_pool_push(table->naming_threads, file->names, NULL);
}

void stack_table_unload(struct stack_table *table, struct object *object)
{
	struct code_file *file = g_hash_table_lookup(table->files, object);

	if (!file)
		return;
	g_clear_pointer(&file->cfi, cfi_close);
	module_names_unload(file->names);
	g_thread_pool_push(table->naming_threads, file->names, NULL);
}

static struct unnamed_location *location_at(const struct stack_table *table, uint32_t location)
{
	return &g_array_index(table->locations, struct unnamed_location, location);
}

void stack_table_name_jit_point(struct stack_table *table, uint32_t location, const char *name)
{
	struct unnamed_location *unnamed = location_at(table, location);
	GHashTable *named = table->jit_functions[unnamed->skips_callers];

	unnamed->name = g_string_chunk_insert_const(table->names, name);
	if (g_hash_table_contains(named, name))
		return;
	/* The name is stored twice: here, and in a profile. */
	table->budget->bytes_left -= 2 * (int64_t)strlen(name);
	g_hash_table_insert(named, (char *)unnamed->name, GUINT_TO_POINTER(location));
}

struct code_point stack_table_jit_point(struct stack_table *table, uint64_t address,
					const char **name, bool skips_callers)
{
	struct code_point point = { .rule = FRAME_POINTER_RULE };
	void *known;

	if (*name && g_hash_table_lookup_extended(table->jit_functions[skips_callers], *name, NULL,
						  &known)) {
		point.location = GPOINTER_TO_UINT(known);
	} else if (stack_budget_is_spent(table->budget)) {
		*name = NULL;
		return (struct code_point){ .location = NO_ROOM };
	} else {
		point.location = add_location(
			table, (struct unnamed_location){ .module = NO_MODULE,
							  .address = address,
							  .skips_callers = skips_callers });
		if (*name)
			stack_table_name_jit_point(table, point.location, *name);
	}
	*name = location_at(table, point.location)->name;
	return point;
}

uint32_t stack_table_python_location(struct stack_table *table, const char *function,
				     const char *file, uint32_t line)
{
	struct frame frame = { function, file, line, LANGUAGE_PYTHON };
	void *known;

	if (g_hash_table_lookup_extended(table->python_lines, &frame, NULL, &known))
		return GPOINTER_TO_UINT(known);
	if (stack_budget_is_spent(table->budget))
		return NO_ROOM;
	table->budget->bytes_left -= strlen(function) + strlen(file ?: "");
	frame.function = g_string_chunk_insert_const(table->names, function);
	frame.file = file ? g_string_chunk_insert_const(table->names, file) : NULL;

	struct frame *kept = g_memdup2(&frame, sizeof(frame));
	const uint32_t location = add_location(
		table, (struct unnamed_location){ .module = NO_MODULE, .frame = kept });

	g_hash_table_insert(table->python_lines, kept, GUINT_TO_POINTER(location));
	return location;
}

const struct object *stack_table_object_at(const struct stack_table *table, uint32_t location,
					   uint64_t *address)
{
	const struct unnamed_location *at =
		&g_array_index(table->locations, struct unnamed_location, location);

	*address = at->address;
	return at->module == NO_MODULE
		       ? NULL
		       : g_array_index(table->modules, struct code_module, at->module).object;
}

struct stack_node stack_table_node(const struct stack_table *table, stack_id stack)
{
	return g_array_index(table->nodes, struct stack_node, stack);
}

bool stack_table_has_gap(const struct stack_table *table, stack_id stack)
{
	while (table->has_gaps && stack != NO_STACK) {
		const struct stack_node node = stack_table_node(table, stack);

		if (location_at(table, node.location)->skips_callers)
			return true;
		stack = node.caller;
	}
	return false;
}

stack_id stack_table_callee(struct stack_table *table, stack_id caller, uint32_t location)
{
	const uint64_t key = ((uint64_t)caller << 32 | location) + 1;
	const struct edge *known = FLAT_FIND(&table->edges, struct edge, key);
	const struct stack_node node = { caller, location };

	if (G_LIKELY(known))
		return known->callee;
	if (caller == NO_ROOM || location == NO_ROOM || stack_budget_is_spent(table->budget))
		return NO_ROOM;
	table->budget->bytes_left -= COST_OF_NODE;
	return FLAT_ENSURE(&table->edges, struct edge, key)->callee =
		       g_array_append_val(table->nodes, node)->len - 1;
}

stack_id stack_table_intern(struct stack_table *table, const uint32_t *locations, size_t count)
{
	const size_t comparable = MIN(count, table->recent_depth);
	size_t depth = 0;

	while (depth < comparable && table->recent_locations[depth] == locations[count - 1 - depth])
		depth++;

	stack_id stack = depth ? table->recent_stacks[depth - 1] : NO_STACK;

	for (; depth < count; depth++) {
		table->recent_locations[depth] = locations[count - 1 - depth];
		stack = stack_table_callee(table, stack, table->recent_locations[depth]);
		table->recent_stacks[depth] = stack;
	}
	table->recent_depth = stack == NO_ROOM ? 0 : count;
	return stack;
}

struct naming_job *stack_table_export(struct stack_table *table, struct profile *profile)
{
	g_array_set_size(profile->stacks.nodes, 0);
	g_array_append_vals(profile->stacks.nodes, table->nodes->data, table->nodes->len);
	return naming_job_new(profile, table->modules, table->locations);
}
