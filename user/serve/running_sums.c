#include "serve/running_sums.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "naming/frames.h"

/* After a longer pause nobody is scraping steadily, and a window stands only for itself. */
#define MAX_PAUSE_NS (300 * NS_PER_S)
#define MAX_SITES 500000

/* Copies stacks from one profile into another, which may have some of them already. */
struct importer {
	struct profile *to;
	const struct profile *from;
	GHashTable *modules;   /* by module_key(), to the index in `to` */
	GHashTable *locations; /* by location_key(), likewise */
	GHashTable *nodes;     /* by node_key(), likewise */
	stack_id *imported;    /* by the id in `from`; NO_STACK until it is needed */
};

static char *module_key(const struct module *module)
{
	return g_strdup_printf("%s %s", module->build_id ?: "", module->path);
}

/* Code that has no file may be replaced at the same address, so the name counts too. */
static char *location_key(const struct stacks *stacks, const struct location *location,
			  uint32_t module)
{
	const struct frame *frame =
		&g_array_index(stacks->frames, struct frame, location->first_frame);

	return g_strdup_printf("%u %" PRIx64 " %s", module, location->address,
			       frame->function ?: "");
}

static char *node_key(struct stack_node node)
{
	return g_strdup_printf("%u %u", node.caller, node.location);
}

/* Takes the key. A new key is stored with *index and gives true; a known key sets *index. */
static bool enter(GHashTable *table, char *key, uint32_t *index)
{
	void *known;

	if (!g_hash_table_lookup_extended(table, key, NULL, &known))
		return g_hash_table_insert(table, key, GUINT_TO_POINTER(*index));
	*index = GPOINTER_TO_UINT(known);
	g_free(key);
	return false;
}

static void index_stacks(struct importer *importer)
{
	const struct stacks *stacks = &importer->to->stacks;
	const struct module *modules = (struct module *)stacks->modules->data;
	const struct location *locations = (struct location *)stacks->locations->data;
	const struct stack_node *nodes = (struct stack_node *)stacks->nodes->data;

	for (uint32_t i = 0; i < stacks->modules->len; i++)
		enter(importer->modules, module_key(&modules[i]), &(uint32_t){ i });
	for (uint32_t i = 0; i < stacks->locations->len; i++)
		enter(importer->locations, location_key(stacks, &locations[i], locations[i].module),
		      &(uint32_t){ i });
	for (stack_id id = NO_STACK + 1; id < stacks->nodes->len; id++)
		enter(importer->nodes, node_key(nodes[id]), &(uint32_t){ id });
}

static uint32_t import_module(struct importer *importer, uint32_t old)
{
	if (old == NO_MODULE)
		return NO_MODULE;

	struct module module = g_array_index(importer->from->stacks.modules, struct module, old);
	uint32_t index = importer->to->stacks.modules->len;

	if (enter(importer->modules, module_key(&module), &index)) {
		module.path = profile_string(importer->to, module.path);
		module.build_id = profile_string(importer->to, module.build_id);
		module.soname = profile_string(importer->to, module.soname);
		g_array_append_val(importer->to->stacks.modules, module);
	}
	return index;
}

static uint32_t import_location(struct importer *importer, uint32_t old)
{
	const struct stacks *from = &importer->from->stacks;
	const struct location *original = &g_array_index(from->locations, struct location, old);
	struct location location = { .module = import_module(importer, original->module),
				     .address = original->address };
	uint32_t index = importer->to->stacks.locations->len;

	if (enter(importer->locations, location_key(from, original, location.module), &index)) {
		frames_from_profile(importer->to, &location, importer->from, original);
		g_array_append_val(importer->to->stacks.locations, location);
	}
	return index;
}

/* NOLINTNEXTLINE(misc-no-recursion): stacks have a greatest depth. */
static stack_id import_stack(struct importer *importer, stack_id old)
{
	stack_id *id = &importer->imported[old];

	if (old == NO_STACK || *id != NO_STACK)
		return *id;

	struct stack_node node =
		g_array_index(importer->from->stacks.nodes, struct stack_node, old);

	node.caller = import_stack(importer, node.caller);
	node.location = import_location(importer, node.location);
	*id = importer->to->stacks.nodes->len;
	if (enter(importer->nodes, node_key(node), id))
		g_array_append_val(importer->to->stacks.nodes, node);
	return *id;
}

static void add_sites(struct importer *importer, GArray *sites, const GArray *earlier)
{
	g_autoptr(GHashTable) ends = g_hash_table_new(NULL, NULL); /* by stack: the index plus 1 */

	for (guint i = 0; i < sites->len; i++)
		g_hash_table_insert(ends,
				    GUINT_TO_POINTER(g_array_index(sites, struct site, i).stack),
				    GUINT_TO_POINTER(i + 1));
	FOR_EACH(const struct site, old, earlier) {
		const struct site idle = { .stack = import_stack(importer, old->stack),
					   .stack_complete = old->stack_complete };
		void *key = GUINT_TO_POINTER(idle.stack);
		guint end = GPOINTER_TO_UINT(g_hash_table_lookup(ends, key));

		if (!end && sites->len >= MAX_SITES)
			continue;
		if (!end) {
			end = g_array_append_val(sites, idle)->len;
			g_hash_table_insert(ends, key, GUINT_TO_POINTER(end));
		}

		struct site *site = &g_array_index(sites, struct site, end - 1);

		site->allocations += old->allocations;
		site->allocated_bytes += old->allocated_bytes;
	}
}

/* A scraper knows a process by these two labels. */
static struct process *find_process(const struct profile *profile, const struct process *wanted)
{
	for (guint i = 0; i < profile->processes->len; i++) {
		struct process *process = profile->processes->pdata[i];

		if (process->pid == wanted->pid && g_str_equal(process->name, wanted->name))
			return process;
	}
	return NULL;
}

/* The sums of a process that has gone are dropped, and so are the stacks that only it had. */
static void add_previous(struct profile *window, const struct profile *previous)
{
	g_autoptr(GHashTable) modules =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) locations = g_hash_table_new_similar(modules);
	g_autoptr(GHashTable) nodes = g_hash_table_new_similar(modules);
	g_autofree stack_id *imported = g_new0(stack_id, previous->stacks.nodes->len + 1);
	struct importer importer = { window, previous, modules, locations, nodes, imported };

	index_stacks(&importer);
	for (guint i = 0; i < previous->processes->len; i++) {
		const struct process *earlier = previous->processes->pdata[i];
		struct process *process = find_process(window, earlier);

		if (process)
			add_sites(&importer, process->sites, earlier->sites);
	}
}

/* The factor that scales a window up to the time since the previous window. */
static double weight_of(const struct profile *window, const struct profile *previous)
{
	/* If the clock was set back, this wraps round and is too long. */
	const uint64_t pause_ns =
		window->start_unix_ns - (previous->start_unix_ns + previous->duration_ns);

	/* A target's start and end are unlike the rest of its life. */
	if (pause_ns > MAX_PAUSE_NS || window->stop_reason == STOP_TARGET_ENDED ||
	    !find_process(previous, window->processes->pdata[0]))
		return 1;
	return 1 + (double)pause_ns / MAX(window->duration_ns, 1);
}

void running_sums_extend(struct profile *window, const struct profile *previous)
{
	if (!previous)
		return;

	const double weight = weight_of(window, previous);

	for (guint i = 0; i < window->processes->len; i++) {
		const struct process *process = window->processes->pdata[i];

		FOR_EACH(struct site, site, process->sites) {
			site->allocations = llround(site->allocations * weight);
			site->allocated_bytes = llround(site->allocated_bytes * weight);
		}
	}
	add_previous(window, previous);
}
