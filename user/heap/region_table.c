#include "heap/region_table.h"

/* A program may make up a new name for every pass, or never end its regions. */
#define MAX_REGIONS 1024
#define MAX_DEPTH 256
#define OTHER_REGIONS "(other regions)"

struct region_counts {
	struct region region;
	bool lost_sizes;
	GHashTable *sites;	   /* stack to struct region_site */
	uint64_t last_attribution; /* so that a region open twice takes an allocation once */
};

struct pass {
	struct region_counts *state; /* NULL if a lost mark left the pass unmeasured */
	struct thread_counts start;
	int64_t high_water_bytes;
	struct histogram sizes;
	uint64_t sizes_seen;
};

struct region_table {
	GPtrArray *regions;  /* in the order of their first pass */
	GHashTable *by_name; /* of struct region_counts */
	GHashTable *threads; /* tid to a GArray of its open passes, the outermost first */
	uint64_t attributions;
	bool has_estimates;
};

static void region_state_free(void *pointer)
{
	struct region_counts *state = pointer;

	histogram_clear(&state->region.sizes);
	g_hash_table_unref(state->sites);
	g_free(state);
}

static void pass_clear(void *pass)
{
	histogram_clear(&((struct pass *)pass)->sizes);
}

struct region_table *region_table_new(void)
{
	struct region_table *table = g_new0(struct region_table, 1);

	table->regions = g_ptr_array_new_with_free_func(region_state_free);
	table->by_name = g_hash_table_new(g_str_hash, g_str_equal);
	table->threads = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	return table;
}

void region_table_free(struct region_table *table)
{
	if (!table)
		return;
	g_hash_table_unref(table->threads);
	g_hash_table_unref(table->by_name);
	g_ptr_array_unref(table->regions);
	g_free(table);
}

void region_table_expect_estimates(struct region_table *table)
{
	table->has_estimates = true;
}

static struct region_counts *region_named(struct region_table *table, const char *name)
{
	struct region_counts *state = g_hash_table_lookup(table->by_name, name);

	if (state)
		return state;
	if (table->regions->len >= MAX_REGIONS && strcmp(name, OTHER_REGIONS) != 0)
		return region_named(table, OTHER_REGIONS);
	state = g_new0(struct region_counts, 1);
	state->sites = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_strlcpy(state->region.name, name, sizeof(state->region.name));
	g_hash_table_insert(table->by_name, state->region.name, state);
	g_ptr_array_add(table->regions, state);
	return state;
}

static int64_t level_bytes(const struct thread_counts *counts)
{
	return (int64_t)(counts->allocated_bytes - counts->freed_bytes);
}

static struct pass *innermost(const GArray *passes)
{
	return passes && passes->len ? &g_array_index(passes, struct pass, passes->len - 1) : NULL;
}

/* The thread's passes at a mark, given how many the engine says were open just before it. */
static GArray *passes_at_mark(struct region_table *table, uint32_t tid, uint32_t open,
			      const struct thread_counts *counts)
{
	GArray *passes = g_hash_table_lookup(table->threads, GUINT_TO_POINTER(tid));

	if (!passes) {
		passes = g_array_new(FALSE, TRUE, sizeof(struct pass));
		g_array_set_clear_func(passes, pass_clear);
		g_hash_table_insert(table->threads, GUINT_TO_POINTER(tid), passes);
	}
	if (passes->len != MIN(open, MAX_DEPTH)) {
		g_array_set_size(passes, 0);
		g_array_set_size(passes, MIN(open, MAX_DEPTH));
	}

	struct pass *pass = innermost(passes);

	if (pass)
		pass->high_water_bytes = MAX(pass->high_water_bytes, counts->high_water_bytes);
	return passes;
}

void region_table_begin(struct region_table *table, uint32_t tid, uint32_t depth, const char *name,
			const struct thread_counts *counts)
{
	if (!depth)
		return;

	GArray *passes = passes_at_mark(table, tid, depth - 1, counts);
	const struct pass pass = {
		.state = region_named(table, name),
		.start = *counts,
		.high_water_bytes = level_bytes(counts),
	};

	if (depth <= MAX_DEPTH)
		g_array_append_val(passes, pass);
}

static void spread_add(struct spread *spread, uint64_t passes_before, uint64_t value)
{
	spread->sum += value;
	spread->min = passes_before ? MIN(spread->min, value) : value;
	spread->max = MAX(spread->max, value);
}

static void count_pass(const struct pass *pass, const struct thread_counts *end)
{
	const struct thread_counts *start = &pass->start;
	struct region *region = &pass->state->region;
	const uint64_t before = region->passes++;

	spread_add(&region->allocations, before, end->allocations - start->allocations);
	spread_add(&region->allocated_bytes, before, end->allocated_bytes - start->allocated_bytes);
	spread_add(&region->frees, before, end->frees - start->frees);
	spread_add(&region->freed_bytes, before, end->freed_bytes - start->freed_bytes);
	spread_add(&region->peak_bytes, before, pass->high_water_bytes - level_bytes(start));
	histogram_merge(&region->sizes, &pass->sizes);
	pass->state->lost_sizes |= pass->sizes_seen != end->allocations - start->allocations;
}

static void include_in_outer(struct pass *outer, const struct pass *inner)
{
	outer->high_water_bytes = MAX(outer->high_water_bytes, inner->high_water_bytes);
	outer->sizes_seen += inner->sizes_seen;
	histogram_merge(&outer->sizes, &inner->sizes);
}

void region_table_end(struct region_table *table, uint32_t tid, uint32_t depth,
		      const struct thread_counts *counts)
{
	if (!depth)
		return;

	GArray *passes = passes_at_mark(table, tid, depth, counts);
	struct pass *pass = innermost(passes);

	if (depth > MAX_DEPTH)
		return;
	if (pass->state)
		count_pass(pass, counts);
	if (depth == 1) {
		g_hash_table_remove(table->threads, GUINT_TO_POINTER(tid));
		return;
	}
	include_in_outer(pass - 1, pass);
	g_array_set_size(passes, depth - 1);
}

void region_table_allocated(struct region_table *table, uint32_t tid, uint64_t size)
{
	struct pass *pass = innermost(g_hash_table_lookup(table->threads, GUINT_TO_POINTER(tid)));

	if (!pass)
		return;
	histogram_add(&pass->sizes, size_bin(size), 1);
	pass->sizes_seen++;
}

static struct region_site *site_of(struct region_counts *state, stack_id stack)
{
	struct region_site *site = g_hash_table_lookup(state->sites, GUINT_TO_POINTER(stack));

	if (!site) {
		site = g_new0(struct region_site, 1);
		site->stack = stack;
		g_hash_table_insert(state->sites, GUINT_TO_POINTER(stack), site);
	}
	return site;
}

void region_table_attribute(struct region_table *table, uint32_t tid, uint64_t size, stack_id stack)
{
	const GArray *passes = g_hash_table_lookup(table->threads, GUINT_TO_POINTER(tid));

	if (!passes)
		return;
	table->attributions++;
	FOR_EACH(const struct pass, pass, passes) {
		if (!pass->state || pass->state->last_attribution == table->attributions)
			continue;

		struct region_site *site = site_of(pass->state, stack);

		pass->state->last_attribution = table->attributions;
		site->allocations++;
		site->allocated_bytes += size;
	}
}

static void export_site(void *stack G_GNUC_UNUSED, void *value, void *context)
{
	struct process *process = context;
	struct region_site site = *(const struct region_site *)value;

	site.region = process->regions->len - 1;
	g_array_append_val(process->region_sites, site);
}

static void keep_only_sums(struct region *region)
{
	struct spread *const spreads[] = { &region->allocations, &region->allocated_bytes,
					   &region->frees, &region->freed_bytes,
					   &region->peak_bytes };

	for (size_t i = 0; i < G_N_ELEMENTS(spreads); i++)
		spreads[i]->min = spreads[i]->max = UNMEASURED;
	region->peak_bytes.sum = UNMEASURED;
}

void region_table_export(const struct region_table *table, struct process *process)
{
	for (guint i = 0; i < table->regions->len; i++) {
		const struct region_counts *state = table->regions->pdata[i];
		struct region region = state->region;

		if (!region.passes)
			continue;
		if (table->has_estimates)
			keep_only_sums(&region);
		region.sizes =
			state->lost_sizes ? (struct histogram){ 0 } : histogram_copy(&region.sizes);
		g_array_append_val(process->regions, region);
		g_hash_table_foreach(state->sites, export_site, process);
	}
}
