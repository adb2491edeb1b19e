#include "engine/bpf/inject/samples.h"

#include "base/clock.h"

/* Longer than a thread mostly waits for a CPU between two calls. */
#define MIN_AGE_NS (250 * NS_PER_MS)
/* Above this score a stack's blocks mostly last, so its samples need not wait. */
#define LASTING_SCORE 64

struct sample {
	struct block_event event;
	struct stack_ref stack;
	GList link; /* its data is NULL unless the sample is waiting */
};

static void *key_of(const struct block_event *event)
{
	return GSIZE_TO_POINTER(event->address ^ (uint64_t)event->serial << 48);
}

void samples_init(struct samples *samples, struct image *image)
{
	*samples = (struct samples){ .image = image,
				     .live = g_hash_table_new_full(NULL, NULL, NULL, g_free),
				     .scores = g_hash_table_new(NULL, NULL) };
}

void samples_clear(struct samples *samples)
{
	g_hash_table_unref(samples->live);
	g_hash_table_unref(samples->scores);
}

/* Scores are bounded, so that a stack that changes its ways is soon known by them. */
static int add_to_score(const struct samples *samples, struct stack_ref stack, int change)
{
	void *key = GUINT_TO_POINTER(stack.id);
	const int score = GPOINTER_TO_INT(g_hash_table_lookup(samples->scores, key)) + change;

	g_hash_table_insert(samples->scores, key,
			    GINT_TO_POINTER(CLAMP(score, 0, 2 * LASTING_SCORE)));
	return score;
}

static void count_as_live(struct samples *samples, const struct sample *sample)
{
	samples->live_blocks += sample->event.weight;
	samples->live_bytes += sample->event.weight * sample->event.size;
	samples->peak_bytes = MAX(samples->peak_bytes, samples->live_bytes);
	sink_allocated(samples->image, &sample->event, sample->stack);
}

/* Takes the sample out of the queue or the live figures, but leaves it in the table. */
static void withdraw(struct samples *samples, struct sample *sample)
{
	if (sample->link.data) {
		g_queue_unlink(&samples->waiting, &sample->link);
	} else {
		samples->live_blocks -= sample->event.weight;
		samples->live_bytes -= sample->event.weight * sample->event.size;
	}
}

void samples_allocated(struct samples *samples, const struct block_event *event,
		       struct stack_ref stack)
{
	struct sample *sample = g_new(struct sample, 1);

	samples_freed(samples, event); /* an earlier block, whose free was lost */
	*sample = (struct sample){ .event = *event, .stack = stack };
	g_hash_table_insert(samples->live, key_of(event), sample);
	if (add_to_score(samples, stack, 1) > LASTING_SCORE || event->weight == 1) {
		count_as_live(samples, sample);
	} else {
		sample->link.data = sample;
		g_queue_push_tail_link(&samples->waiting, &sample->link);
	}
}

void samples_freed(struct samples *samples, const struct block_event *event)
{
	struct sample *sample = g_hash_table_lookup(samples->live, key_of(event));

	if (!sample)
		return;
	if (event->time_ns < sample->event.time_ns + MIN_AGE_NS)
		add_to_score(samples, sample->stack, -2);
	withdraw(samples, sample);
	if (sample->link.data) {
		sample->event.is_brief = true;
		sink_allocated(samples->image, &sample->event, sample->stack);
	}
	sink_freed(samples->image, event);
	g_hash_table_remove(samples->live, key_of(event));
}

void samples_age(struct samples *samples, uint64_t now_ns)
{
	struct sample *sample;

	while ((sample = g_queue_peek_head(&samples->waiting)) &&
	       sample->event.time_ns + MIN_AGE_NS < now_ns) {
		withdraw(samples, sample);
		sample->link.data = NULL;
		count_as_live(samples, sample);
	}
}

void samples_reconcile(struct samples *samples, uint64_t before_ns,
		       bool (*is_live)(uint64_t address, uint16_t serial, void *context),
		       void *context)
{
	GHashTableIter each;
	void *value;

	g_hash_table_iter_init(&each, samples->live);
	while (g_hash_table_iter_next(&each, NULL, &value)) {
		const struct block_event *event = &((struct sample *)value)->event;

		if (event->time_ns < before_ns &&
		    !is_live(event->address, event->serial, context)) {
			withdraw(samples, value);
			g_hash_table_iter_remove(&each);
		}
	}
}

/* A sample that is still waiting counts as freed. */
void samples_set_totals(const struct samples *samples)
{
	struct process *process = samples->image->process;
	struct totals *totals = &process->totals;

	for (const GList *link = samples->waiting.head; link; link = link->next) {
		const struct block_event *event = &((const struct sample *)link->data)->event;

		histogram_add(&process->free_sizes, size_bin(event->size), event->weight);
	}
	totals->live_blocks = MIN(samples->live_blocks, totals->allocations);
	totals->live_bytes = MIN(samples->live_bytes, totals->allocated_bytes);
	totals->frees = totals->allocations - totals->live_blocks;
	totals->freed_bytes = totals->allocated_bytes - totals->live_bytes;
	totals->peak_bytes = samples->peak_bytes;
	totals->unmatched_frees = process->unmatched_bytes = NOT_MEASURED;
}
