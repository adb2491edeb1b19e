#include "engine/bpf/maps/live_table.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/job.h"

#define TAGS (UINT16_MAX + 1)
#define GROWTH_RETRY_NS NS_PER_S

struct tag_set {
	bool has[TAGS];
	uint32_t count;
	uint64_t blocks;
};

struct live_table {
	struct programs *programs;
	uint64_t peak_bytes;

	struct job growth;
	int tiers[MAX_TIERS];
	atomic_uint tier_count;
	_Atomic uint64_t capacity;
	uint32_t next_tier;
	uint64_t no_growth_before_ns;

	struct job sweep;
	atomic_bool is_closing;
	struct tag_set dead;
	struct tag_set swept; /* belongs to the sweep while that runs */
	bool tag_is_taken[TAGS];
	uint16_t last_tag;
};

static struct error *add_tier(struct live_table *table, uint32_t capacity)
{
	const uint32_t index = table->tier_count;
	int tier = programs_create_tier(table->programs, capacity);

	if (tier < 0 || !map_put(table->programs->tiers, &index, &tier)) {
		struct error *error =
			error_errno(errno, "cannot make room for %u blocks", capacity);

		close_fd(&tier);
		return error_hint(error, "try a lower --max-memory");
	}
	table->tiers[index] = tier;
	table->capacity += capacity;
	table->programs->control->tier_count = ++table->tier_count;
	return NULL;
}

struct error *live_table_new(struct programs *programs, struct live_table **out)
{
	*out = g_new0(struct live_table, 1);
	(*out)->programs = programs;
	return add_tier(*out, programs->sizes.first_tier);
}

void live_table_free(struct live_table *table)
{
	if (!table)
		return;
	table->is_closing = true;
	job_wait(&table->growth);
	job_wait(&table->sweep);
	for (unsigned i = 0; i < table->tier_count; i++)
		close(table->tiers[i]);
	g_free(table);
}

uint16_t live_table_take_tag(struct live_table *table)
{
	for (unsigned tries = 0; tries < TAGS; tries++) {
		const uint16_t tag = ++table->last_tag;

		if (tag && !table->tag_is_taken[tag]) {
			table->tag_is_taken[tag] = true;
			return tag;
		}
	}
	return 0;
}

void live_table_retire_tag(struct live_table *table, uint16_t tag, uint64_t live_blocks)
{
	table->dead.has[tag] = true;
	table->dead.count++;
	table->dead.blocks += live_blocks;
}

static void grow(void *context)
{
	struct live_table *table = context;

	if (failed(add_tier(table, table->next_tier)))
		table->no_growth_before_ns = clock_now_ns() + GROWTH_RETRY_NS;
}

/* Probes may be at work on the other entries. */
static void each_bucket_entry(const struct programs *programs,
			      void (*visit)(volatile struct block_entry *entry, void *context),
			      void *context)
{
	for (uint32_t i = 0; i < programs->sizes.buckets; i++)
		for (int way = 0; way < BUCKET_WAYS; way++)
			visit(&programs->buckets[i].ways[way], context);
}

struct tier_sweep {
	const struct live_table *table;
	int tier;
};

static void sweep_bucket_entry(volatile struct block_entry *entry, void *tags)
{
	if (((const struct tag_set *)tags)->has[entry->key >> BLOCK_LOW_BITS])
		entry->key = 0;
}

static void sweep_tier_entry(__u64 key, const void *value, void *context)
{
	const struct tier_sweep *sweep = context;

	(void)value;
	if (!sweep->table->is_closing && sweep->table->swept.has[key >> BLOCK_LOW_BITS] &&
	    map_delete(sweep->tier, &key))
		__atomic_fetch_sub(&sweep->table->programs->control->tier_blocks, 1,
				   __ATOMIC_RELAXED);
}

static void sweep(void *context)
{
	struct live_table *table = context;

	each_bucket_entry(table->programs, sweep_bucket_entry, &table->swept);
	for (unsigned i = 0; i < table->tier_count && !table->is_closing; i++)
		map_each(table->tiers[i], sizeof(__u64), sweep_tier_entry,
			 &(struct tier_sweep){ table, table->tiers[i] });
}

/* A sweep visits every block, so it waits until many belong to ended images. */
static void maintain_tags(struct live_table *table, uint64_t tier_blocks)
{
	const uint64_t enough = MAX(table->programs->sizes.first_tier / 16, tier_blocks / 8);

	if (table->sweep.is_running ||
	    (table->dead.blocks < enough && table->dead.count < TAGS / 8))
		return;
	for (unsigned tag = 0; tag < TAGS; tag++)
		table->tag_is_taken[tag] &= !table->swept.has[tag];
	table->swept = table->dead;
	memset(&table->dead, 0, sizeof(table->dead));
	job_start(&table->sweep, sweep, table);
}

void live_table_maintain(struct live_table *table)
{
	const struct map_sizes *sizes = &table->programs->sizes;
	const uint64_t blocks = table->programs->control->tier_blocks;

	table->peak_bytes =
		MAX(table->peak_bytes, map_sizes_tier_bytes(sizes, table->capacity, blocks));
	maintain_tags(table, blocks);
	if (table->growth.is_running || table->tier_count == MAX_TIERS)
		return;
	table->next_tier = map_sizes_next_tier(sizes, table->capacity, blocks);
	if (table->next_tier && clock_now_ns() >= table->no_growth_before_ns)
		job_start(&table->growth, grow, table);
}

uint64_t live_table_peak_bytes(const struct live_table *table)
{
	return table->peak_bytes;
}

struct block_search {
	GHashTable *set;
	uint16_t tag;
};

static void *set_member(uint64_t address, uint64_t serial)
{
	return GSIZE_TO_POINTER(serial << BLOCK_LOW_BITS | (address & BLOCK_LOW_MASK));
}

static void collect(__u64 key, const void *value, void *context)
{
	const struct block_search *search = context;
	const uint64_t serial = *(const __u64 *)value >> BLOCK_LOW_BITS;

	if (key >> BLOCK_LOW_BITS == search->tag && serial)
		g_hash_table_add(search->set, set_member(key, serial));
}

static void collect_bucket_entry(volatile struct block_entry *entry, void *context)
{
	const struct block_entry copy = *entry;

	collect(copy.key, &copy.value, context);
}

GHashTable *live_table_reported_blocks(const struct live_table *table, uint16_t tag)
{
	struct block_search search = { g_hash_table_new(NULL, NULL), tag };

	each_bucket_entry(table->programs, collect_bucket_entry, &search);
	for (unsigned i = 0; i < table->tier_count; i++)
		map_each(table->tiers[i], sizeof(__u64), collect, &search);
	return search.set;
}

bool block_set_has(uint64_t address, uint16_t serial, void *set)
{
	return g_hash_table_contains(set, set_member(address, serial));
}
