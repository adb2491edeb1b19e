#include <math.h>

#include "heap/sites/site_state.h"

struct site_index {
	uint64_t key;
	uint32_t index;
};

struct thread_latest {
	uint64_t key; /* the tid, plus 1 */
	uint64_t block_key;
};

struct site_table *site_table_new(const struct process *process, uint64_t sample_bytes,
				  struct stack_budget *budget)
{
	struct site_table *table = g_new0(struct site_table, 1);

	table->budget = budget;
	table->sites = g_array_new(FALSE, FALSE, sizeof(struct site_state));
	table->sample_bytes = sample_bytes;
	history_init(&table->history, process, budget, true);
	return table;
}

void site_table_free(struct site_table *table)
{
	if (!table)
		return;
	table->budget->bytes_left +=
		(int64_t)table->sites->len * (COST_OF_SITE - COST_OF_ENDED_SITE) +
		(int64_t)table->bins.count * COST_OF_BIN;
	g_array_unref(table->sites);
	flat_clear(&table->blocks);
	flat_clear(&table->site_indexes);
	flat_clear(&table->bins);
	flat_clear(&table->other_threads);
	history_clear(&table->history);
	g_free(table);
}

double sample_weight(uint64_t size, uint64_t sample_bytes)
{
	return sample_bytes ? -1 / expm1(-(double)MAX(size, 1) / sample_bytes) : 1;
}

static uint64_t block_key(uint64_t address, uint16_t serial)
{
	return address ^ (uint64_t)serial << SERIAL_SHIFT;
}

static uint64_t block_address(const struct live_block *block)
{
	return block_key(block->key, block->serial);
}

static inline uint64_t site_key(struct stack_ref stack)
{
	return ((uint64_t)stack.id << 1 | (stack.complete && stack.id != NO_STACK)) + 1;
}

static G_GNUC_NO_INLINE uint32_t add_site(struct site_table *table, struct stack_ref stack)
{
	/* Spread over [0, 1), so that rounding a lone sample's weight has no bias. */
	const double carry = fmod((table->sites->len + 1) * M_SQRT2, 1);
	const struct site_state site = {
		.stack = stack_ref_of(stack.id, stack.complete && stack.id != NO_STACK),
		.weight_carry = carry,
	};

	table->budget->bytes_left -= COST_OF_SITE;
	return FLAT_ENSURE(&table->site_indexes, struct site_index, site_key(stack))->index =
		       g_array_append_val(table->sites, site)->len - 1;
}

static inline uint32_t site_index_of(struct site_table *table, struct stack_ref stack)
{
	const struct site_index *known =
		FLAT_FIND(&table->site_indexes, struct site_index, site_key(stack));

	if (G_UNLIKELY(!known && stack.id != NO_STACK && stack_budget_is_spent(table->budget))) {
		stack = stack_ref_of(NO_ROOM, false);
		known = FLAT_FIND(&table->site_indexes, struct site_index, site_key(stack));
	}
	if (G_UNLIKELY(stack.had_no_room))
		stack_budget_count_loss(table->budget);
	return G_LIKELY(known) ? known->index : add_site(table, stack);
}

static inline struct site_state *site_to_change(struct site_table *table, uint32_t index)
{
	struct site_state *site = site_at(table, index);

	if (site->peak_number != table->peak_number) {
		site->peak_number = table->peak_number;
		site->bytes_at_peak = site->live_bytes;
	}
	return site;
}

static inline void add_to_bin(struct site_table *table, uint64_t key, uint64_t count)
{
	struct site_bin *bin = FLAT_ENSURE(&table->bins, struct site_bin, key);

	if (G_UNLIKELY(!bin->count))
		table->budget->bytes_left -= COST_OF_BIN;
	bin->count += count;
}

/* A whole number, so that counts and bytes agree; the site carries the fraction on. */
static uint32_t next_weight(const struct site_table *table, struct site_state *site, uint64_t size)
{
	const double weight = sample_weight(size, table->sample_bytes) + site->weight_carry;

	site->weight_carry = weight - floor(weight);
	return MIN(weight, UINT32_MAX);
}

static void switch_thread(struct site_table *table, uint32_t tid)
{
	struct flat_table *threads = &table->other_threads;
	struct thread_latest *outdated = FLAT_FIND(threads, struct thread_latest, tid + 1ULL);

	if (outdated)
		FLAT_REMOVE(threads, outdated);
	if (table->latest_key)
		FLAT_ENSURE(threads, struct thread_latest, table->latest_tid + 1ULL)->block_key =
			table->latest_key;
	table->latest_tid = tid;
}

/* Whether the block is its thread's latest. A thread is listed only while that block lives. */
static inline bool forget_if_latest(struct site_table *table, const struct live_block *block)
{
	if (block->key == table->latest_key) {
		table->latest_key = 0;
		return true;
	}

	struct thread_latest *thread =
		FLAT_FIND(&table->other_threads, struct thread_latest, block->tid + 1ULL);

	if (!thread || thread->block_key != block->key)
		return false;
	FLAT_REMOVE(&table->other_threads, thread);
	return true;
}

/* What a sample of this weight adds to the variance of an estimated count. */
static inline double variance_of(uint64_t weight)
{
	return (double)weight * (double)(weight - 1);
}

static inline struct site_state *remove_from_site(struct site_table *table,
						  const struct live_block *block)
{
	struct site_state *site = site_to_change(table, block->site);
	const uint64_t weight = block_weight(table, block);

	if (G_UNLIKELY(weight > 1))
		site->live_variance -= variance_of(weight);
	site->live_blocks -= weight;
	site->live_bytes -= weight * block->size;
	table->live_bytes -= weight * block->size;
	return site;
}

/* A block whose free was missed has no known life, so it stays out of the history. */
static uint64_t drop_missed_block(struct site_table *table, const struct live_block *block)
{
	remove_from_site(table, block);
	forget_if_latest(table, block);
	return block->size;
}

static inline void count_allocation(struct site_table *table, const struct live_block *block)
{
	struct site_state *site = site_to_change(table, block->site);
	const uint64_t weight = block_weight(table, block), bytes = weight * block->size;
	const uint32_t bin = size_bin(block->size);

	if (G_UNLIKELY(weight > 1)) {
		site->variance += variance_of(weight);
		site->live_variance += variance_of(weight);
	}
	site->samples++;
	site->allocations += weight;
	site->allocated_bytes += bytes;
	site->live_blocks += weight;
	site->live_bytes += bytes;
	if (bin != site->run_bin) {
		if (site->run_length)
			add_to_bin(table, site_bin_key(block->site, SITE_SIZES, site->run_bin),
				   site->run_length);
		site->run_bin = bin;
		site->run_length = 0;
	}
	site->run_length += weight;

	table->live_bytes += bytes;
}

static inline void raise_peak(struct site_table *table, const struct live_block *block)
{
	if (table->live_bytes > table->peak_bytes) {
		table->peak_bytes = table->live_bytes;
		table->peak_ns = block->time_ns;
		table->peak_site = block->site;
		table->peak_number++;
	}
}

void site_table_prefetch(const struct site_table *table, uint64_t address)
{
	flat_prefetch(&table->blocks, sizeof(struct live_block), block_key(address, 0));
}

/* One call instruction may reach several functions, through a pointer or a tail call. */
static inline void note_function(struct site_state *site, enum allocation_function called)
{
	if (G_UNLIKELY(site->function != called))
		site->function = site->samples ? FUNCTION_UNKNOWN : called;
}

uint64_t site_table_allocated(struct site_table *table, const struct block_event *event,
			      struct stack_ref stack)
{
	struct live_block block = { .key = block_key(event->address, event->serial),
				    .time_ns = event->time_ns,
				    .size = event->size,
				    .serial = event->serial,
				    .tid = event->tid };

	if (G_UNLIKELY(!block.key))
		return UNMEASURED;
	block.site = site_index_of(table, stack);

	const size_t known = table->blocks.count;
	struct live_block *slot = FLAT_ENSURE(&table->blocks, struct live_block, block.key);
	const uint64_t displaced =
		table->blocks.count == known ? drop_missed_block(table, slot) : UNMEASURED;

	if (table->sample_bytes) {
		block.weight =
			event->weight ?: next_weight(table, site_at(table, block.site), block.size);
	} else {
		if (event->tid != table->latest_tid)
			switch_thread(table, event->tid);
		table->latest_key = block.key;
	}
	*slot = block;
	note_function(site_at(table, block.site), event->function);
	count_allocation(table, &block);
	if (!event->is_brief)
		raise_peak(table, &block);
	return displaced;
}

uint64_t site_table_freed(struct site_table *table, const struct block_event *event)
{
	struct live_block *block = FLAT_FIND(&table->blocks, struct live_block,
					     block_key(event->address, event->serial));

	if (!block)
		return UNMEASURED;

	const struct aged_block aged = aged_block_of(table, block);
	const uint64_t size = block->size;
	const uint64_t lifetime_ns = event->time_ns - MIN(block->time_ns, event->time_ns);

	remove_from_site(table, block)->temporary += forget_if_latest(table, block);
	add_to_bin(table, site_bin_key(block->site, SITE_LIFETIMES, size_bin(lifetime_ns)),
		   block_weight(table, block));
	history_freed(&table->history, &aged, event->time_ns);
	FLAT_REMOVE(&table->blocks, block);
	return size;
}

void site_table_freed_unmatched(struct site_table *table, const struct block_event *event,
				uint64_t weight)
{
	history_freed_old(&table->history, event->size, weight, event->time_ns);
}

void site_table_add_counts(struct site_table *table, const struct class_counts *counts,
			   uint64_t time_ns)
{
	double traced_bytes[BLOCK_CLASSES] = { 0 };

	FLAT_EACH(&table->blocks, const struct live_block, block) {
		const uint64_t rounded = history_rounded_size(&table->history, block->size);

		if (block->time_ns <= time_ns)
			traced_bytes[block_class(rounded)] +=
				(double)rounded * block_weight(table, block);
	}
	history_add_counts(&table->history, counts, traced_bytes, time_ns);
}

bool site_table_has_counts(const struct site_table *table)
{
	return table->history.class_readings->len;
}

void site_table_lost_records(struct site_table *table)
{
	table->has_lost_records = table->may_hold_freed_blocks = true;
}

void site_table_reconcile(struct site_table *table, uint64_t before_ns,
			  bool (*is_live)(uint64_t address, uint16_t serial, void *context),
			  void *context)
{
	g_autoptr(GArray) gone = g_array_new(FALSE, FALSE, sizeof(uint64_t));

	FLAT_EACH(&table->blocks, struct live_block, block)
		if (block->time_ns < before_ns &&
		    !is_live(block_address(block), block->serial, context))
			g_array_append_val(gone, block->key);
	for (guint i = 0; i < gone->len; i++) {
		struct live_block *block = FLAT_FIND(&table->blocks, struct live_block,
						     g_array_index(gone, uint64_t, i));

		drop_missed_block(table, block);
		FLAT_REMOVE(&table->blocks, block);
	}
	table->may_hold_freed_blocks = false;
}

static inline struct known_block known_block_of(const struct live_block *block)
{
	return (struct known_block){ block_address(block), block->size, block->site };
}

GArray *site_table_live_blocks(const struct site_table *table)
{
	GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct known_block));
	struct known_block *next = (void *)g_array_set_size(blocks, table->blocks.count)->data;

	FLAT_EACH(&table->blocks, const struct live_block, block)
		*next++ = known_block_of(block);
	return blocks;
}

void site_table_visit_live_blocks(const struct site_table *table,
				  void (*visit)(struct known_block block, uint64_t weight,
						void *context),
				  void *context)
{
	FLAT_EACH(&table->blocks, const struct live_block, block)
		visit(known_block_of(block), block_weight(table, block), context);
}

uint64_t site_table_memory_bytes(const struct site_table *table)
{
	return table->blocks.capacity * sizeof(struct live_block) +
	       table->site_indexes.capacity * sizeof(struct site_index) +
	       table->bins.capacity * sizeof(struct site_bin) +
	       table->sites->len * sizeof(struct site_state);
}
