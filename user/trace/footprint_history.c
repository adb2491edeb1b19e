#include "trace/footprint_history.h"

#include "base/clock.h"
#include "base/units.h"
#include "memory/footprint/cgroup.h"
#include "memory/footprint/groups.h"
#include "trace/series.h"

#define LEAST_RISE_BYTES MIB
/* A program's own code comes into RSS as it first runs. */
#define LEAST_FILE_RISE_BYTES (4 * MIB)
#define LEAST_RISE_THREADS 4
#define CGROUP_PERIOD_NS (500 * NS_PER_MS)
/* If less than one part in this many is still shared, the other process has probably ended. */
#define MAX_UNSHARED_PER_SHARED 16

struct process_history {
	struct series pss, copied, shared, files, descriptors, unjoined;
	uint64_t copied_bytes;
	struct memory_reading latest;
	/* struct memory_group, as first read; or NULL. */
	GArray *first_mappings;
	GArray *first_descriptors;
};

struct cgroup_history {
	struct series held;
	uint64_t due_ns;
};

struct footprint_history {
	GHashTable *processes; /* struct process * -> struct process_history */
	GHashTable *cgroups;   /* a path -> struct cgroup_history */
};

static void free_process_history(void *pointer)
{
	struct process_history *own = pointer;

	memory_reading_clear(&own->latest);
	g_clear_pointer(&own->first_mappings, g_array_unref);
	g_clear_pointer(&own->first_descriptors, g_array_unref);
	g_free(own);
}

struct footprint_history *footprint_history_new(void)
{
	struct footprint_history *history = g_new(struct footprint_history, 1);

	history->processes = g_hash_table_new_full(NULL, NULL, NULL, free_process_history);
	history->cgroups = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	return history;
}

void footprint_history_free(struct footprint_history *history)
{
	if (!history)
		return;
	g_hash_table_unref(history->processes);
	g_hash_table_unref(history->cgroups);
	g_free(history);
}

static void *find_or_add(GHashTable *table, const void *key, size_t size)
{
	void *value = g_hash_table_lookup(table, key);

	if (!value)
		g_hash_table_insert(table, (void *)key, value = g_malloc0(size));
	return value;
}

static void follow_cgroup(struct footprint_history *history, const struct cgroup_memory *cgroup,
			  uint64_t time_ns, struct footprint_growth *growth)
{
	growth->cgroup_bytes = growth->until_limit_ns = NOT_MEASURED;
	if (!cgroup->path)
		return;

	struct cgroup_history *own = find_or_add(history->cgroups, cgroup->path, sizeof(*own));

	if (time_ns >= own->due_ns) {
		own->due_ns = time_ns + CGROUP_PERIOD_NS;
		series_add(&own->held, time_ns, cgroup_held_bytes(cgroup->path));
	}
	growth->cgroup_bytes = series_rate(&own->held, LEAST_RISE_BYTES);
	if (figure_or_zero(growth->cgroup_bytes))
		growth->until_limit_ns =
			figure_of(MIN(0x1p63, 60.0 * NS_PER_S * cgroup_memory_room(cgroup) /
						      figure_or_zero(growth->cgroup_bytes)));
}

static uint64_t fall(struct figure from, struct figure to)
{
	return figure_or_zero(from) - MIN(figure_or_zero(from), figure_or(to, UINT64_MAX));
}

void footprint_history_add_status(struct footprint_history *history, struct process *process,
				  uint64_t time_ns, const struct process_status *status)
{
	struct process_history *own = find_or_add(history->processes, process, sizeof(*own));
	struct footprint_growth *growth = &process->footprint_growth;
	const uint64_t tracer_bytes = figure_or_zero(own->latest.tracer_bytes);

	series_add(&own->shared, time_ns,
		   figure_of(status->shared_bytes - MIN(status->shared_bytes, tracer_bytes)));
	series_add(&own->files, time_ns, figure_of(status->file_bytes));
	growth->shared_bytes = series_rate(&own->shared, LEAST_RISE_BYTES);
	growth->file_bytes = series_rate(&own->files, LEAST_FILE_RISE_BYTES);
	follow_cgroup(history, &own->latest.cgroup, time_ns, growth);
}

/*
 * A page also stops being shared when it is freed, or when the other process copies it or ends.
 * Only a copy of one's own both takes a page fault and adds a private page.
 */
static uint64_t bytes_copied(const struct memory_reading *before,
			     const struct memory_reading *after)
{
	const uint64_t unshared = fall(before->fork_shared_bytes, after->fork_shared_bytes);
	const uint64_t gained = fall(after->private_bytes, before->private_bytes);
	/* The faults are counted at another moment than the pages, so allow for twice as many. */
	const uint64_t faulted =
		2 * fall(after->minor_faults, before->minor_faults) * getpagesize();

	if (figure_or_zero(after->fork_shared_bytes) < unshared / MAX_UNSHARED_PER_SHARED)
		return 0;
	return MIN(unshared, MIN(gained, faulted));
}

static void compare_with_first(GArray *groups, GArray **first)
{
	if (*first)
		groups_compare(groups, *first);
	else
		*first = g_array_ref(groups);
}

void footprint_history_add_reading(struct footprint_history *history, struct process *process,
				   uint64_t time_ns, const struct memory_reading *reading)
{
	struct process_history *own = find_or_add(history->processes, process, sizeof(*own));
	struct footprint_growth *growth = &process->footprint_growth;

	own->copied_bytes += bytes_copied(&own->latest, reading);
	if (is_measured(reading->fork_shared_bytes))
		series_add(&own->copied, time_ns, figure_of(own->copied_bytes));
	series_add(&own->pss, time_ns, reading->pss_bytes);
	series_add(&own->descriptors, time_ns, reading->descriptor_bytes);
	series_add(&own->unjoined, time_ns, reading->unjoined_threads);
	compare_with_first(reading->mappings, &own->first_mappings);
	if (is_measured(reading->descriptor_bytes))
		compare_with_first(reading->descriptors, &own->first_descriptors);
	memory_reading_assign(&own->latest, reading);

	growth->pss_bytes = series_rate(&own->pss, LEAST_RISE_BYTES);
	growth->copied_bytes = series_rate(&own->copied, LEAST_RISE_BYTES);
	growth->descriptor_bytes = series_rate(&own->descriptors, LEAST_RISE_BYTES);
	growth->has_few_descriptor_readings = own->descriptors.length < SERIES_ENOUGH_POINTS;
	growth->unjoined_threads = series_rate(&own->unjoined, LEAST_RISE_THREADS);
	follow_cgroup(history, &reading->cgroup, time_ns, growth);
}

void footprint_history_forget(struct footprint_history *history, const struct process *process)
{
	g_hash_table_remove(history->processes, process);
}
