/* Takes the records of an image's rings in the order of their calls; see channel.h. */
#include "engine/preload/channel/reader.h"
#include "profile/notices.h"

/* About half a millisecond of work. */
#define BATCH_WORDS 32768
#define PREFETCH_BYTES 512

static void lose_records(struct channel_reader *reader, uint64_t count, enum notice_kind cause)
{
	struct profile *profile = reader->settings->recording->profile;

	sink_count_loss(profile, LOSS_THREAD_UNTRACKED, count);
	notice_add(profile, cause, reader->image->process->name, 0);
	sink_lost_events(reader->image);
}

/* From then on the records are thrown away, so that the target need not wait. */
static void declare_damaged(struct channel_reader *reader)
{
	if (!reader->is_damaged)
		lose_records(reader, 1, NOTICE_CHANNEL_OVERWRITTEN);
	reader->is_damaged = true;
}

static void count_dropped_records(struct channel_reader *reader)
{
	const uint64_t dropped = MIN(reader->channel->dropped_records, UINT64_C(1) << 48);

	if (dropped <= reader->dropped_records)
		return;
	lose_records(reader, dropped - reader->dropped_records, NOTICE_CALLS_DROPPED);
	reader->dropped_records = dropped;
}

static void read_heads(struct channel_reader *reader)
{
	const uint32_t announced = reader->channel->ring_count;

	while (reader->rings->len < MIN(announced, reader->ring_limit)) {
		struct ring_reader *ring = g_new0(struct ring_reader, 1);

		ring->ends = &reader->channel->rings[reader->rings->len];
		ring->bytes = channel_map_ring(reader->channel, reader->channel_bytes,
					       reader->rings->len);
		g_ptr_array_add(reader->rings, ring);
	}
	for (guint i = 0; i < reader->rings->len; i++) {
		struct ring_reader *ring = ring_at(reader, i);

		ring->settled_head = ring->head;
		ring->head = LOAD(ring->ends->head, acquire);
		if (ring->head % 8 || ring->head - ring->tail > RING_BYTES ||
		    (!ring->bytes && ring->head != ring->tail))
			declare_damaged(reader);
	}
}

/* Copies the next header, if there is one and its record lies within what was published. */
static inline bool peek(struct channel_reader *reader, struct ring_reader *ring)
{
	while (ring->tail != ring->head) {
		const uint32_t offset = ring->tail % RING_BYTES;
		const uint32_t unread = ring->head - ring->tail;
		const uint32_t to_end = RING_BYTES - offset;
		const volatile struct ring_record *shared = (const void *)(ring->bytes + offset);

		if (G_UNLIKELY(shared->kind == RECORD_WRAP) && to_end <= unread) {
			ring->prefetched = ring->tail += to_end;
			continue;
		}
		if (G_LIKELY(to_end >= sizeof(struct ring_record))) {
			memcpy(&ring->next, (const void *)shared, sizeof(ring->next));
			atomic_signal_fence(memory_order_seq_cst);
			if (G_LIKELY(8U * ring->next.words <= MIN(unread, to_end)))
				return true;
		}
		declare_damaged(reader);
		break;
	}
	return false;
}

/* Blocks are spread over a table that may be far larger than the cache. */
static inline void prefetch(const struct channel_reader *reader, struct ring_reader *ring)
{
	const uint32_t to_end = RING_BYTES - ring->tail % RING_BYTES;
	const uint32_t reach = MIN(MIN(ring->head - ring->tail, to_end), PREFETCH_BYTES);

	__builtin_prefetch(ring->bytes + (ring->tail + 4 * PREFETCH_BYTES) % RING_BYTES);
	while ((uint64_t)(ring->prefetched - ring->tail) + sizeof(struct ring_record) < reach) {
		const struct ring_record *record =
			(const void *)(ring->bytes + ring->prefetched % RING_BYTES);

		sink_prefetch(reader->image, *(const uint64_t *)(record + 1));
		ring->prefetched += 8 * MAX(record->words, 1);
	}
}

static inline bool is_settled(const struct ring_reader *ring)
{
	return (int32_t)(ring->settled_head - ring->tail) > 0;
}

/* Takes records up to a stamp. Returns whether the ring has another. */
static bool take_run(struct channel_reader *reader, struct ring_reader *ring, uint64_t last_stamp,
		     int64_t *budget_words)
{
	do {
		const uint8_t *record = ring->bytes + ring->tail % RING_BYTES;

		if ((int32_t)(ring->prefetched - ring->tail) < 0)
			ring->prefetched = ring->tail;
		prefetch(reader, ring);
		if (G_UNLIKELY(!record_apply(reader, ring, record + sizeof(struct ring_record)))) {
			declare_damaged(reader);
			return false;
		}
		ring->tail += 8 * ring->next.words;
		*budget_words -= ring->next.words;
		if (!peek(reader, ring))
			return false;
	} while (ring->next.stamp <= last_stamp && is_settled(ring) && *budget_words > 0);
	return true;
}

/* Moves the first ring back to its place among the others, which are in order. */
static void sink_first(struct ring_reader **queue, size_t length)
{
	struct ring_reader *first = queue[0];
	size_t place = 0;

	for (; place + 1 < length && queue[place + 1]->next.stamp < first->next.stamp; place++)
		queue[place] = queue[place + 1];
	queue[place] = first;
}

static int earliest_first(const void *left, const void *right)
{
	return figure_compare((*(struct ring_reader *const *)left)->next.stamp,
			      (*(struct ring_reader *const *)right)->next.stamp);
}

static void merge(struct channel_reader *reader, int64_t budget_words)
{
	g_autofree struct ring_reader **all = g_new(struct ring_reader *, reader->rings->len + 1);
	struct ring_reader **queue = all;
	size_t length = 0;

	for (guint i = 0; i < reader->rings->len && !reader->is_damaged; i++)
		if (peek(reader, ring_at(reader, i)))
			queue[length++] = ring_at(reader, i);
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
static bool publish_tails(struct channel_reader *reader)
{
	bool has_more = false;

	for (guint i = 0; i < reader->rings->len; i++) {
		struct ring_reader *ring = ring_at(reader, i);

		if (reader->is_damaged)
			ring->tail = ring->settled_head = ring->head;
		has_more |= is_settled(ring);
		if (LOAD(ring->ends->tail, relaxed) == ring->tail ||
		    (ring == reader->exiting && reader->image->is_being_read))
			continue;
		ring->ends->tail = ring->tail;
		if (ring->ends->is_waiting)
			futex_wake(&ring->ends->tail);
	}
	return has_more;
}

static bool take(struct channel_reader *reader, int64_t budget_words)
{
	/* What the first look finds is settled by the second. */
	read_heads(reader);
	read_heads(reader);
	tick_scale_update(reader->scale, reader->settings->recording);
	merge(reader, budget_words);
	count_dropped_records(reader);
	return publish_tails(reader);
}

bool reader_advance(struct channel_reader *reader)
{
	return take(reader, BATCH_WORDS);
}

void reader_drain(struct channel_reader *reader)
{
	/* The first take() may stop at a record that came between its two looks. */
	if (take(reader, INT64_MAX))
		take(reader, INT64_MAX);
}
