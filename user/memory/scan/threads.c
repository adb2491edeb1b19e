#include "memory/scan/threads.h"

#include "base/each.h"
#include "memory/core/core_file.h"
#include "memory/threads/saved_registers.h"
#include "memory/threads/stop.h"

struct thread_reader {
	pid_t pid;
	struct core_file *core;	   /* or NULL */
	struct process_stop *stop; /* or NULL */
	GHashTable *held;	   /* const struct thread_sample, by tid */
	GArray *first_switches;	   /* as count_switches() gave them at the start */
	bool has_read_saved;
};

struct thread_switches {
	uint64_t tid, count;
};

static bool are_equal(const GArray *a, const GArray *b)
{
	return a && b && a->len == b->len &&
	       (!a->len ||
		!memcmp(a->data, b->data, a->len * g_array_get_element_size((GArray *)a)));
}

static const struct thread_sample *held_sample(const struct thread_reader *reader, pid_t tid)
{
	return g_hash_table_lookup(reader->held, GINT_TO_POINTER(tid));
}

/*
 * How often each thread has left its CPU, or NULL unless all are blocked. A thread that has run
 * between two calls is either running still, or has left its CPU once more.
 */
static GArray *count_switches(const struct thread_reader *reader)
{
	const pid_t pid = reader->pid;
	g_autoptr(GArray) tids = process_threads(pid);
	g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct thread_switches));

	FOR_EACH(const pid_t, tid, tids) {
		struct blocked_thread blocked;
		struct process_status status;

		if (held_sample(reader, *tid) || !thread_has_memory(*tid))
			continue;
		if (!thread_is_blocked(*tid, &blocked) ||
		    failed(process_read_status(*tid, &status)))
			return NULL;

		const struct thread_switches switches = { *tid, status.context_switches };

		g_array_append_val(all, switches);
	}

	g_autoptr(GArray) tids_after = process_threads(pid);

	return (all->len || g_hash_table_size(reader->held)) && are_equal(tids, tids_after)
		       ? g_steal_pointer(&all)
		       : NULL;
}

struct error *thread_reader_new(const struct memory_request *request, bool stops,
				const GArray *held, struct thread_reader **out)
{
	AUTO(thread_reader) *reader = g_new0(struct thread_reader, 1);

	reader->pid = request->pid;
	reader->held = g_hash_table_new(NULL, NULL);
	for (guint i = 0; held && i < held->len; i++) {
		struct thread_sample *sample = &g_array_index(held, struct thread_sample, i);

		g_hash_table_insert(reader->held, GINT_TO_POINTER(sample->tid), sample);
	}
	if (request->core_path)
		TRY(core_file_open(request->core_path, &reader->core));
	else if (stops)
		TRY(process_stop_begin(reader->pid, &reader->stop));
	reader->first_switches = count_switches(reader);
	*out = g_steal_pointer(&reader);
	return NULL;
}

void thread_reader_free(struct thread_reader *reader)
{
	if (!reader)
		return;
	core_file_close(reader->core);
	process_stop_end(reader->stop);
	g_hash_table_unref(reader->held);
	g_clear_pointer(&reader->first_switches, g_array_unref);
	g_free(reader);
}

bool thread_reader_was_still(struct thread_reader *reader)
{
	g_autoptr(GArray) now = reader->first_switches ? count_switches(reader) : NULL;

	return reader->core || are_equal(reader->first_switches, now);
}

/* Without BPF, the kernel shows only a blocked thread's stack pointer and its call's arguments. */
static void sample_from_proc(struct thread_sample *sample)
{
	struct blocked_thread blocked = { .call = -1 };

	if (thread_is_blocked(sample->tid, &blocked)) {
		memcpy(sample->words, blocked.arguments, sizeof(blocked.arguments));
		sample->word_count = CALL_ARGUMENTS;
		sample->words[sample->word_count++] = sample->sp = blocked.sp;
		sample->pc = blocked.pc;
	}
	sample->may_be_in_allocator =
		blocked.call < 0 ||
		is_call_of_allocator(NATIVE_MACHINE, blocked.call, blocked.arguments[1]);
}

static void sample_from_record(struct thread_sample *sample, const struct saved_thread *record)
{
	thread_sample_set_registers(sample, NATIVE_MACHINE, &record->registers);
	if (record->is_runnable) {
		sample->sp = sample->pc = 0;
		sample->may_be_in_allocator = true;
	}
}

DEFINE_SMALLEST_FIRST(lowest_tid_first, struct saved_thread, tid)

static void sample_unstopped(struct thread_reader *reader, GArray *samples)
{
	/* Later on, each tick of the clock refreshes a running thread's general registers. */
	g_autoptr(GArray) records = saved_registers_read(reader->pid, !reader->has_read_saved);

	reader->has_read_saved = true;
	g_array_sort(records, lowest_tid_first);
	for (guint i = samples->len; i--;) {
		struct thread_sample *sample = &g_array_index(samples, struct thread_sample, i);
		const struct saved_thread key = { .tid = sample->tid };
		guint found;

		if (sample->has_registers)
			continue;
		if (g_array_binary_search(records, &key, lowest_tid_first, &found))
			sample_from_record(sample,
					   &g_array_index(records, struct saved_thread, found));
		else if (thread_has_memory(sample->tid))
			sample_from_proc(sample);
		else
			g_array_remove_index(samples, i);
	}
}

GArray *thread_reader_sample(struct thread_reader *reader)
{
	if (reader->core)
		return g_array_copy(reader->core->threads);

	GArray *samples = g_array_new(false, false, sizeof(struct thread_sample));
	g_autoptr(GArray) tids = process_threads(reader->pid);
	bool lacks_registers = false;

	FOR_EACH(const pid_t, tid, tids) {
		const struct thread_registers *registers =
			reader->stop ? process_stop_registers(reader->stop, *tid) : NULL;
		const struct thread_sample *held = held_sample(reader, *tid);
		struct thread_sample sample = held ? *held : (struct thread_sample){ .tid = *tid };
		g_autofree char *name = NULL;

		if (!thread_has_memory(*tid) || failed(process_read(*tid, "comm", &name, NULL)))
			continue;
		g_strlcpy(sample.name, g_strchomp(name), sizeof(sample.name));
		if (registers)
			thread_sample_set_registers(&sample, NATIVE_MACHINE, registers);
		lacks_registers |= !sample.has_registers;
		g_array_append_val(samples, sample);
	}
	if (lacks_registers)
		sample_unstopped(reader, samples);
	return samples;
}
