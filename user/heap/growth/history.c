#include "heap/growth/history.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "memory/range.h"

#define FIRST_WINDOW_NS (40 * NS_PER_MS)
/* Most sites free their blocks at once. They need no record until they hold this for a window. */
#define NEGLIGIBLE_BYTES_HELD 64
/* Shorter lives are in no curve of held bytes. */
#define MIN_COHORT_WINDOWS 3
#define CHANGES (WINDOWS + 2)
#define COST_OF_CHANGES ((int64_t)sizeof(double) * CHANGES)
#define GLIBC_MIN_MMAP_BYTES (128 * KIB)

void history_init(struct history *history, const struct process *process,
		  struct stack_budget *budget, bool is_heap)
{
	*history = (struct history){ .process = process,
				     .budget = budget,
				     .is_heap = is_heap,
				     .series = g_array_new(FALSE, TRUE, sizeof(struct series)),
				     .class_readings = g_array_new(FALSE, FALSE,
								   sizeof(struct class_reading)),
				     .window_ns = FIRST_WINDOW_NS };
}

static void drop_cohorts(struct history *history, struct flat_table *cohorts)
{
	history->budget->bytes_left += (int64_t)cohorts->count * COST_OF_BIN;
	flat_clear(cohorts);
}

void history_clear(struct history *history)
{
	FOR_EACH(struct series, series, history->series) {
		history->budget->bytes_left += series->changes ? COST_OF_CHANGES : 0;
		g_free(series->changes);
	}
	g_array_unref(history->series);
	g_array_unref(history->class_readings);
	drop_cohorts(history, &history->cohorts);
}

unsigned history_class(const struct history *history, uint64_t rounded_size)
{
	return history->is_heap ? block_class(rounded_size) : 0;
}

/* Takes a size that glibc has rounded already. Large chunks may be mapped, in whole pages. */
static uint64_t round_further(const struct history *history, uint64_t size)
{
	if (!history->is_heap)
		return size;
	if (history->process->allocator != ALLOCATOR_GLIBC)
		return block_class_ceiling(block_class(size));
	return size < GLIBC_MIN_MMAP_BYTES ? size : round_up(size, getpagesize());
}

uint64_t history_rounded_size(const struct history *history, uint64_t size)
{
	const bool is_chunk = history->is_heap && history->process->allocator == ALLOCATOR_GLIBC;

	return round_further(history, is_chunk ? MAX(32, (size + 8 + 15) & ~UINT64_C(15)) : size);
}

static void add_cohort(struct history *history, uint64_t series, unsigned born, unsigned freed,
		       double bytes)
{
	if (born && freed < born + MIN_COHORT_WINDOWS)
		return;

	struct cohort *cohort =
		FLAT_ENSURE(&history->cohorts, struct cohort, cohort_key(series, born, freed));

	history->budget->bytes_left -= cohort->bytes ? 0 : COST_OF_BIN;
	cohort->bytes += bytes;
}

static void merge_changes(double *changes)
{
	double merged[CHANGES] = { 0 };

	for (unsigned i = 0; i < CHANGES; i++) {
		merged[i / 2] += changes[i] / 2;
		merged[(i + 1) / 2] += changes[i] / 2;
	}
	memcpy(changes, merged, sizeof(merged));
}

static G_GNUC_NO_INLINE void merge_windows(struct history *history)
{
	struct flat_table cohorts = history->cohorts;

	FOR_EACH(struct series, series, history->series)
		if (series->changes)
			merge_changes(series->changes);
	history->cohorts = (struct flat_table){ 0 };
	FLAT_EACH(&cohorts, const struct cohort, cohort)
		add_cohort(history, cohort->key >> 16, ((uint8_t)(cohort->key >> 8) + 1) / 2,
			   ((uint8_t)cohort->key + 1) / 2, cohort->bytes);
	drop_cohorts(history, &cohorts);
	history->window_ns *= 2;
}

double history_position(struct history *history, uint64_t time_ns)
{
	const uint64_t age_ns = time_ns - MIN(time_ns, history->process->start_ns);

	while (G_UNLIKELY(age_ns / WINDOWS >= history->window_ns))
		merge_windows(history);
	return (double)age_ns / history->window_ns;
}

static inline struct series *series_at(struct history *history, uint32_t index)
{
	if (G_UNLIKELY(index >= history->series->len))
		g_array_set_size(history->series, index + 1);
	return &g_array_index(history->series, struct series, index);
}

static inline void add_change(double *changes, double position, double bytes)
{
	const unsigned window = position;

	changes[window] += bytes * (window + 1 - position);
	changes[window + 1] += bytes * (position - window);
}

/* An old block has a negative `born`. */
static void add_life(struct history *history, uint32_t index, double born, double freed,
		     double bytes)
{
	struct series *series = series_at(history, index);

	if (G_UNLIKELY(!series->changes)) {
		series->changes = g_new0(double, CHANGES);
		history->budget->bytes_left -= COST_OF_CHANGES;
	}
	add_change(series->changes, MAX(born, 0), bytes);
	add_change(series->changes, freed, -bytes);
	add_cohort(history, index, born + 1, freed + 1, bytes);
}

void history_freed(struct history *history, const struct aged_block *block, uint64_t time_ns)
{
	struct series *site = series_at(history, SERIES_SITE + block->site);
	const double bytes = (int64_t)(block->size * block->weight);
	const int64_t life_ns = time_ns - block->born_ns;

	if (life_ns <= 0 || !bytes)
		return;
	if (!site->changes && (site->ignored_byte_ns += bytes * life_ns) <
				      NEGLIGIBLE_BYTES_HELD * (double)history->window_ns)
		return;

	const double freed = history_position(history, time_ns);
	const double born = history_position(history, block->born_ns);
	const uint64_t rounded = history_rounded_size(history, block->size);

	add_life(history, SERIES_SITE + block->site, born, freed, bytes);
	add_life(history, SERIES_NEW + history_class(history, rounded), born, freed,
		 (int64_t)(rounded * block->weight));
}

void history_freed_old(struct history *history, uint64_t size, uint64_t weight, uint64_t time_ns)
{
	const double freed = history_position(history, time_ns);

	history->old_blocks += weight;
	if (size == UNMEASURED) {
		add_life(history, SERIES_UNSIZED, -1, freed, weight);
		return;
	}

	const uint64_t rounded = round_further(history, size);
	const unsigned class = history_class(history, rounded);

	history->old_bytes[class] += (double)rounded * weight;
	add_life(history, SERIES_OLD + class, -1, freed, (double)rounded * weight);
}

void history_add_counts(struct history *history, const struct class_counts *counts,
			const double traced_bytes[BLOCK_CLASSES], uint64_t time_ns)
{
	struct class_reading *earlier = (struct class_reading *)history->class_readings->data;
	struct class_reading reading = { .time_ns = time_ns };
	guint kept = 0;

	for (unsigned class = 0; class < BLOCK_CLASSES; class ++) {
		reading.bytes[class] =
			history->process->allocator == ALLOCATOR_GLIBC
				? counts->bytes[class] + 8.0 * counts->blocks[class]
				: (double)counts->blocks[class] * block_class_ceiling(class);
		reading.untraced_bytes[class] = reading.bytes[class] - traced_bytes[class];
	}
	history_position(history, time_ns);
	for (guint i = 0; i < history->class_readings->len; i++)
		if (!kept || earlier[i].time_ns - earlier[kept - 1].time_ns >= history->window_ns)
			earlier[kept++] = earlier[i];
	g_array_append_val(g_array_set_size(history->class_readings, kept), reading);
}
