/* Takes the records of an image's rings in the order of their calls; see channel.h. */
#include "engine/preload/channel/reader.h"

/* About half a millisecond of work. */
#define BATCH_WORDS 32768
#define PREFETCH_BYTES 512

static void lose_records(struct reader *reader, uint64_t count, const char *cause)
{
	struct profile *profile = reader->settings->recording->profile;

	profile->losses[LOSS_THREAD_UNTRACKED] += count;
	profile_notice(profile, "Some calls of %s went uncounted: %s.",
		       reader->image->process->name, cause);
	site_table_lost_records(reader->image->sites);
}

/* From then on its records are thrown away, so that the target need not wait. */
static void declare_damaged(struct reader *reader)
{
	if (!reader->is_damaged)
		lose_records(reader, 1, "it wrote over the memory that it shares with heaptap");
	reader->is_damaged = true;
}

static void count_dropped_records(struct reader *reader)
{
	const uint64_t dropped = MIN(reader->channel->dropped_records, UINT64_C(1) << 48);

	if (dropped <= reader->dropped_records)
		return;
	lose_records(reader, dropped - reader->dropped_records,
		     "heaptap was stopped, a signal handler interrupted a call, or memory ran out");
	reader->dropped_records = dropped;
}

static void read_heads(struct reader *reader)
{
	const uint32_t announced = reader->channel->ring_count;

	while (reader->strands->len < MIN(announced, reader->ring_limit)) {
		struct strand *strand = g_new0(struct strand, 1);

		strand->ends = &reader->channel->rings[reader->strands->len];
		strand->bytes = channel_map_ring(reader->channel, reader->channel_bytes,
						 reader->strands->len);
		g_ptr_array_add(reader->strands, strand);
	}
	for (guint i = 0; i < reader->strands->len; i++) {
		struct strand *strand = strand_at(reader, i);

		strand->settled_head = strand->head;
		strand->head = LOAD(strand->ends->head, acquire);
		if (strand->head % 8 || strand->head - strand->tail > RING_BYTES ||
		    (!strand->bytes && strand->head != strand->tail))
			declare_damaged(reader);
	}
}

/* Copies the next header, if there is one and its record lies within what was published. */
static inline bool peek(struct reader *reader, struct strand *strand)
{
	while (strand->tail != strand->head) {
		const uint32_t offset = strand->tail % RING_BYTES;
		const uint32_t unread = strand->head - strand->tail;
		const uint32_t to_end = RING_BYTES - offset;
		const volatile struct record *shared = (const void *)(strand->bytes + offset);

		if (G_UNLIKELY(shared->kind == RECORD_WRAP) && to_end <= unread) {
			strand->prefetched = strand->tail += to_end;
			continue;
		}
		if (G_LIKELY(to_end >= sizeof(struct record))) {
			memcpy(&strand->next, (const void *)shared, sizeof(strand->next));
			atomic_signal_fence(memory_order_seq_cst);
			if (G_LIKELY(8U * strand->next.words <= MIN(unread, to_end)))
				return true;
		}
		declare_damaged(reader);
		break;
	}
	return false;
}

/* Blocks are spread over a table that may be far larger than the cache. */
static inline void prefetch(const struct reader *reader, struct strand *strand)
{
	const uint32_t to_end = RING_BYTES - strand->tail % RING_BYTES;
	const uint32_t reach = MIN(MIN(strand->head - strand->tail, to_end), PREFETCH_BYTES);

	__builtin_prefetch(strand->bytes + (strand->tail + 4 * PREFETCH_BYTES) % RING_BYTES);
	while ((uint64_t)(strand->prefetched - strand->tail) + sizeof(struct record) < reach) {
		const struct record *record =
			(const void *)(strand->bytes + strand->prefetched % RING_BYTES);

		site_table_prefetch(reader->image->sites, *(const uint64_t *)(record + 1), 0);
		strand->prefetched += 8 * MAX(record->words, 1);
	}
}

static inline bool is_settled(const struct strand *strand)
{
	return (int32_t)(strand->settled_head - strand->tail) > 0;
}

/* Takes records up to a stamp. Returns whether the strand has another. */
static bool take_run(struct reader *reader, struct strand *strand, uint64_t last_stamp,
		     int64_t *budget_words)
{
	do {
		const uint8_t *record = strand->bytes + strand->tail % RING_BYTES;

		if ((int32_t)(strand->prefetched - strand->tail) < 0)
			strand->prefetched = strand->tail;
		prefetch(reader, strand);
		if (G_UNLIKELY(!record_apply(reader, strand, record + sizeof(struct record)))) {
			declare_damaged(reader);
			return false;
		}
		strand->tail += 8 * strand->next.words;
		*budget_words -= strand->next.words;
		if (!peek(reader, strand))
			return false;
	} while (strand->next.stamp <= last_stamp && is_settled(strand) && *budget_words > 0);
	return true;
}

/* Moves the first strand back to its place among the others, which are in order. */
static void sink_first(struct strand **queue, size_t length)
{
	struct strand *first = queue[0];
	size_t place = 0;

	for (; place + 1 < length && queue[place + 1]->next.stamp < first->next.stamp; place++)
		queue[place] = queue[place + 1];
	queue[place] = first;
}

static int earliest_first(const void *left, const void *right)
{
	const uint64_t a = (*(struct strand *const *)left)->next.stamp;
	const uint64_t b = (*(struct strand *const *)right)->next.stamp;

	return (a > b) - (a < b);
}

static void merge(struct reader *reader, int64_t budget_words)
{
	g_autofree struct strand **all = g_new(struct strand *, reader->strands->len + 1);
	struct strand **queue = all;
	size_t length = 0;

	for (guint i = 0; i < reader->strands->len && !reader->is_damaged; i++)
		if (peek(reader, strand_at(reader, i)))
			queue[length++] = strand_at(reader, i);
	qsort(queue, length, sizeof(*queue), earliest_first);
	while (length && is_settled(queue[0]) && budget_words > 0 && !reader->is_damaged) {
		if (take_run(reader, queue[0], length > 1 ? queue[1]->next.stamp : UINT64_MAX,
			     &budget_words)) {
			sink_first(queue, length);
		} else {
			queue++;
			length--;
		}
	}
}

/* Returns true if settled records remain. */
static bool publish_tails(struct reader *reader)
{
	bool has_more = false;

	for (guint i = 0; i < reader->strands->len; i++) {
		struct strand *strand = strand_at(reader, i);

		if (reader->is_damaged)
			strand->tail = strand->settled_head = strand->head;
		has_more |= is_settled(strand);
		if (LOAD(strand->ends->tail, relaxed) == strand->tail ||
		    (strand == reader->exiting && reader->image->is_being_read))
			continue;
		strand->ends->tail = strand->tail;
		if (strand->ends->is_waiting)
			futex_wake(&strand->ends->tail);
	}
	return has_more;
}

static bool take(struct reader *reader, int64_t budget_words)
{
	/* What the first look finds is settled by the second. */
	read_heads(reader);
	read_heads(reader);
	tick_scale_update(reader->scale, reader->settings->recording);
	merge(reader, budget_words);
	count_dropped_records(reader);
	return publish_tails(reader);
}

bool reader_advance(struct reader *reader)
{
	return take(reader, BATCH_WORDS);
}

void reader_drain(struct reader *reader)
{
	/* The first may stop at a record that came between its two looks. */
	if (take(reader, INT64_MAX))
		take(reader, INT64_MAX);
}
