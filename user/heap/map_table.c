#include "heap/map_table.h"

#include <sys/mman.h>

#include "heap/growth/process_verdict.h"
#include "memory/range.h"

struct numbered_site {
	struct map_site figures;
	uint32_t index;
};

struct mapped_range {
	uint64_t start;
	uint64_t end;
	uint64_t mapped_ns;
	struct numbered_site *site; /* NULL for a range of the allocator */
	uint64_t born_ns;	    /* in the trace */
};

struct map_table {
	GTree *ranges;	   /* struct mapped_range, as keys; they never overlap */
	GHashTable *sites; /* by stack: struct numbered_site, owned by site_list */
	GPtrArray *site_list;
	GArray *allocator_callers; /* uint64_t; a handful */
	uint64_t page_bytes;
	uint64_t program_break; /* 0 until a call has shown it */
	bool misses_allocator_calls;
	uint64_t given_back_calls;
	uint64_t given_back_bytes;
	struct history history;
	uint64_t now_ns; /* of the current call */
};

static int compare_starts(const void *a, const void *b, G_GNUC_UNUSED void *context)
{
	const struct mapped_range *left = a, *right = b;

	return figure_compare(left->start, right->start);
}

struct map_table *map_table_new(const struct process *process, struct stack_budget *budget)
{
	struct map_table *table = g_new0(struct map_table, 1);

	table->ranges = g_tree_new_full(compare_starts, NULL, g_free, NULL);
	table->sites = g_hash_table_new(NULL, NULL);
	table->site_list = g_ptr_array_new_with_free_func(g_free);
	table->allocator_callers = g_array_new(false, false, sizeof(uint64_t));
	table->page_bytes = getpagesize();
	history_init(&table->history, process, budget, false);
	return table;
}

void map_table_free(struct map_table *table)
{
	if (!table)
		return;
	g_tree_destroy(table->ranges);
	g_hash_table_destroy(table->sites);
	g_ptr_array_unref(table->site_list);
	g_array_unref(table->allocator_callers);
	history_clear(&table->history);
	g_free(table);
}

static void insert_range(struct map_table *table, struct mapped_range range)
{
	if (range.start >= range.end)
		return;
	g_tree_insert(table->ranges, g_memdup2(&range, sizeof(range)), NULL);
	if (range.site)
		range.site->figures.live_bytes += range.end - range.start;
}

struct map_table *map_table_fork(const struct map_table *parent, const struct process *process)
{
	struct map_table *table = map_table_new(process, parent->history.budget);

	for (GTreeNode *node = g_tree_node_first(parent->ranges); node;
	     node = g_tree_node_next(node)) {
		const struct mapped_range *range = g_tree_node_key(node);

		if (!range->site)
			insert_range(table, *range);
	}
	g_array_append_vals(table->allocator_callers, parent->allocator_callers->data,
			    parent->allocator_callers->len);
	table->program_break = parent->program_break;
	table->misses_allocator_calls = parent->misses_allocator_calls;
	return table;
}

/* The lowest range that overlaps the span, or NULL. */
static struct mapped_range *first_within(const struct map_table *table, struct address_range span)
{
	const struct mapped_range key = { .start = span.start };
	GTreeNode *above = g_tree_upper_bound(table->ranges, &key);
	GTreeNode *below = above ? g_tree_node_previous(above) : g_tree_node_last(table->ranges);
	struct mapped_range *range = below ? g_tree_node_key(below) : NULL;

	if (!range || range->end <= span.start)
		range = above ? g_tree_node_key(above) : NULL;
	return range && range->start < span.end && span.start < span.end ? range : NULL;
}

/* Cuts the span out of every range that was mapped by until_ns. Returns the bytes in no range. */
static uint64_t remove_span(struct map_table *table, struct address_range span, uint64_t until_ns)
{
	uint64_t unknown = span.end - span.start;

	for (struct mapped_range *range; (range = first_within(table, span));) {
		struct mapped_range below = *range, above = *range;
		const uint64_t bytes = MIN(range->end, span.end) - MAX(range->start, span.start);

		unknown -= bytes;
		below.end = span.start;
		above.start = span.end;
		span.start = range->end;
		if (range->mapped_ns > until_ns)
			continue;
		if (range->site) {
			range->site->figures.live_bytes -= range->end - range->start;
			history_freed(&table->history,
				      &(struct aged_block){ range->site->index, bytes, 1,
							    range->born_ns },
				      table->now_ns);
		}
		g_tree_remove(table->ranges, range);
		insert_range(table, below);
		insert_range(table, above);
	}
	return unknown;
}

/* Whatever the table does not know of was mapped before the attach or fork. */
static void unmap_span(struct map_table *table, struct address_range span, uint64_t until_ns,
		       bool by_allocator)
{
	const uint64_t unknown = remove_span(table, span, until_ns);

	if (unknown && !by_allocator && table->history.process->origin != ORIGIN_EXEC)
		history_freed_old(&table->history, unknown, 1, table->now_ns);
}

static struct numbered_site *site_of(struct map_table *table, struct stack_ref stack)
{
	void *key = GSIZE_TO_POINTER((size_t)stack.id << 1 | stack.complete);
	struct numbered_site *site = g_hash_table_lookup(table->sites, key);

	if (!site) {
		site = g_new(struct numbered_site, 1);
		*site = (struct numbered_site){ { .stack = stack.id,
						  .stack_complete = stack.complete },
						table->site_list->len };
		g_hash_table_insert(table->sites, key, site);
		g_ptr_array_add(table->site_list, site);
	}
	return site;
}

static void add_span(struct map_table *table, const struct map_call *call,
		     struct address_range span, bool by_allocator)
{
	struct numbered_site *site = by_allocator ? NULL : site_of(table, call->stack);

	remove_span(table, span, UINT64_MAX);
	insert_range(table, (struct mapped_range){ span.start, span.end, call->return_ns, site,
						   call->time_ns });
	if (site) {
		site->figures.calls++;
		site->figures.mapped_bytes += span.end - span.start;
	}
}

static struct address_range page_span(const struct map_table *table, uint64_t start, uint64_t bytes)
{
	return (struct address_range){ start, start + round_up(bytes, table->page_bytes) };
}

/* The range that held the span's first byte when the call began, or NULL. */
static const struct mapped_range *range_before(const struct map_table *table,
					       const struct map_call *call, uint64_t address)
{
	const struct mapped_range *range =
		first_within(table, (struct address_range){ address, address + 1 });

	return range && range->mapped_ns <= call->entry_ns ? range : NULL;
}

/* An allocator's background threads work on its ranges outside any entry point. */
static bool belongs_to_allocator(const struct map_table *table, const struct map_call *call,
				 uint64_t address)
{
	const struct mapped_range *range = range_before(table, call, address);

	return call->by_allocator || (range && !range->site);
}

static void give_back(struct map_table *table, uint64_t bytes)
{
	table->given_back_calls += bytes > 0;
	table->given_back_bytes += bytes;
}

static void record_mmap(struct map_table *table, const struct map_call *call)
{
	const struct address_range span = page_span(table, call->result, call->arguments[1]);
	const bool replaces = call->arguments[3] & MAP_FIXED;
	const bool by_allocator =
		replaces ? belongs_to_allocator(table, call, span.start) : call->by_allocator;

	/* Mapping over its own pages with no access is one way in which an allocator drops them. */
	if (by_allocator && replaces && call->arguments[2] == PROT_NONE)
		give_back(table, span.end - span.start);
	add_span(table, call, span, by_allocator);
}

static void record_munmap(struct map_table *table, const struct map_call *call)
{
	const struct address_range span = page_span(table, call->arguments[0], call->arguments[1]);
	const struct mapped_range *range = range_before(table, call, span.start);
	/* To align a mapping, allocators ask for too much and cut off the ends, never used. */
	const bool cuts_slack = range && (range->start < span.start || span.end < range->end);

	if (belongs_to_allocator(table, call, span.start) && !cuts_slack)
		give_back(table, span.end - span.start);
	unmap_span(table, span, call->entry_ns, call->by_allocator);
}

static void record_mremap(struct map_table *table, const struct map_call *call)
{
	const struct address_range old = page_span(table, call->arguments[0], call->arguments[1]);
	const struct address_range new = page_span(table, call->result, call->arguments[2]);
	const uint64_t old_bytes = old.end - old.start, new_bytes = new.end - new.start;
	const bool by_allocator = belongs_to_allocator(table, call, old.start);

	if (by_allocator && new_bytes < old_bytes)
		give_back(table, old_bytes - new_bytes);
	if (!(call->arguments[3] & MREMAP_DONTUNMAP))
		unmap_span(table, old, call->entry_ns, by_allocator);
	add_span(table, call, new, by_allocator);
}

static void record_madvise(struct map_table *table, const struct map_call *call)
{
	const struct address_range span = page_span(table, call->arguments[0], call->arguments[1]);
	const int advice = (int)call->arguments[2];

	if ((advice == MADV_DONTNEED || advice == MADV_FREE) &&
	    belongs_to_allocator(table, call, span.start))
		give_back(table, span.end - span.start);
}

static void move_break(struct map_table *table, const struct map_call *call, uint64_t from,
		       uint64_t to)
{
	struct mapped_range *last = first_within(table, (struct address_range){ from - 1, to });

	table->program_break = to;
	/* A large heap has grown in thousands of steps, and every fork would copy them. */
	if (call->by_allocator && from < to && last && !last->site && last->end == from) {
		remove_span(table, (struct address_range){ from, to }, UINT64_MAX);
		last->end = to;
	} else if (from && from < to) {
		add_span(table, call, (struct address_range){ from, to }, call->by_allocator);
	} else if (to < from) {
		if (belongs_to_allocator(table, call, to))
			give_back(table, from - to);
		remove_span(table, (struct address_range){ to, from }, UINT64_MAX);
	}
}

static void record(struct map_table *table, const struct map_call *call)
{
	const bool gave_address = call->result != (uintptr_t)MAP_FAILED;
	const bool gave_zero = (int)call->result == 0;

	if (call->action == CALL_MMAP && gave_address)
		record_mmap(table, call);
	else if (call->action == CALL_MUNMAP && gave_zero)
		record_munmap(table, call);
	else if (call->action == CALL_MREMAP && gave_address)
		record_mremap(table, call);
	else if (call->action == CALL_MADVISE && gave_zero)
		record_madvise(table, call);
	else if (call->action == CALL_SBRK && gave_address)
		move_break(table, call, call->result, call->result + call->arguments[0]);
	else if (call->action == CALL_BRK && gave_zero && call->arguments[0]) /* brk(0) only asks */
		move_break(table, call, table->program_break, call->arguments[0]);
}

static bool is_allocator_caller(const struct map_table *table, uint64_t address)
{
	FOR_EACH(const uint64_t, caller, table->allocator_callers)
		if (*caller == address)
			return true;
	return false;
}

void map_table_record(struct map_table *table, const struct map_call *call)
{
	struct map_call classified = *call;

	if (is_allocator_caller(table, call->caller))
		classified.by_allocator = true;
	else if (call->by_allocator && call->caller && call->action == CALL_MMAP)
		g_array_append_val(table->allocator_callers, call->caller);
	table->now_ns = call->time_ns;
	record(table, &classified);
}

void map_table_miss_allocator_calls(struct map_table *table)
{
	table->misses_allocator_calls = true;
}

GArray *map_table_allocator_ranges(const struct map_table *table)
{
	if (table->misses_allocator_calls)
		return NULL;

	GArray *ranges = g_array_new(false, false, sizeof(struct address_range));

	for (GTreeNode *node = g_tree_node_first(table->ranges); node;
	     node = g_tree_node_next(node)) {
		const struct mapped_range *range = g_tree_node_key(node);
		const struct address_range span = { range->start, range->end };

		if (!range->site)
			g_array_append_val(ranges, span);
	}
	return ranges;
}

void map_table_given_back(const struct map_table *table, struct figure *calls, struct figure *bytes)
{
	*calls = table->misses_allocator_calls ? NOT_MEASURED : figure_of(table->given_back_calls);
	*bytes = table->misses_allocator_calls ? NOT_MEASURED : figure_of(table->given_back_bytes);
}

/* Mappings are judged as the blocks of a heap are. */
static void judge_growth(struct map_table *table, const struct stack_table *stacks,
			 struct process *process)
{
	AUTO(census) *census = census_new(&table->history, growth_judged_until(process));
	g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(struct site));

	for (GTreeNode *node = g_tree_node_first(table->ranges); node;
	     node = g_tree_node_next(node)) {
		const struct mapped_range *range = g_tree_node_key(node);

		if (range->site)
			census_add(census, &(struct aged_block){ range->site->index,
								 range->end - range->start, 1,
								 range->born_ns });
	}
	census_finish(census);
	FOR_EACH(const struct map_site, site, process->map_sites)
		g_array_append_val(sites, ((struct site){ .stack = site->stack }));

	const struct heap_verdict verdict = judge_sites(census, sites, stacks);

	for (guint i = 0; i < sites->len; i++) {
		struct map_site *site = &g_array_index(process->map_sites, struct map_site, i);

		site->trend = g_array_index(sites, struct site, i).trend;
		site->growth_bytes_per_minute =
			g_array_index(sites, struct site, i).growth_bytes_per_minute;
	}
	growth_add_mappings(process, &verdict);
}

void map_table_export(struct map_table *table, const struct stack_table *stacks,
		      struct process *process)
{
	g_array_set_size(process->map_sites, 0);
	for (guint i = 0; i < table->site_list->len; i++)
		g_array_append_vals(process->map_sites, table->site_list->pdata[i], 1);
	map_table_given_back(table, &process->given_back_calls, &process->given_back_bytes);
	if (growth_can_be_judged(process))
		judge_growth(table, stacks, process);
}
