#include "engine/preload/channel/reader.h"

#include <sys/resource.h>

#include "base/address_limit.h"
#include "base/clock.h"
#include "engine/preload/channel/memory_file.h"
#include "memory/threads/sample.h"
#include "profile/notices.h"
#include "target/process.h"

#define LONG_WAIT_SHARE 0.25
/* Rules may take one part in this many of an address space that is limited. */
#define RULES_SHARE 64

static uint32_t allowed_rule_slots(pid_t pid)
{
	struct rlimit limit = { .rlim_cur = RLIM_INFINITY };
	const uint64_t own_room = address_limit_room();
	uint32_t slots = MAX_RULE_SLOTS;

	prlimit(pid, RLIMIT_AS, NULL, &limit);
	while (slots > MIN_RULE_SLOTS &&
	       sizeof(struct rule_slot) * 2 * slots > MIN(limit.rlim_cur, own_room) / RULES_SHARE)
		slots /= 2;
	return slots;
}

/* ulimit -f holds for a file in memory too, even where it is only holes. */
static uint32_t allowed_rings(uint32_t taken_bytes)
{
	struct rlimit size = { 0 };

	getrlimit(RLIMIT_FSIZE, &size);
	return CLAMP((size.rlim_cur - MIN(size.rlim_cur, taken_bytes)) / RING_BYTES, 1, MAX_RINGS);
}

struct error *reader_new(const struct engine_settings *settings, struct image *image,
			 struct tick_scale *scale, int *channel_fd, struct channel_reader **out)
{
	const uint32_t bytes = channel_bytes(allowed_rule_slots(image->process->pid));
	const uint32_t ring_limit = allowed_rings(bytes);
	void *channel;

	TRY(shared_memory_new("heaptap-channel", bytes + (size_t)ring_limit * RING_BYTES, bytes,
			      channel_fd, &channel));

	struct channel_reader *reader = g_new0(struct channel_reader, 1);

	reader->settings = settings;
	reader->image = image;
	reader->channel = channel;
	reader->channel->bytes = reader->channel_bytes = bytes;
	reader->code = code_new(settings->recording, image, channel);
	reader->scale = scale;
	reader->ring_limit = ring_limit;
	reader->rings = g_ptr_array_new_with_free_func(g_free);
	counters_init(&reader->counters, image);
	*out = reader;
	return NULL;
}

void reader_free(struct channel_reader *reader)
{
	for (guint i = 0; i < reader->rings->len; i++)
		if (ring_at(reader, i)->bytes)
			munmap((void *)ring_at(reader, i)->bytes, RING_BYTES);
	g_ptr_array_unref(reader->rings);
	counters_clear(&reader->counters);
	code_free(reader->code);
	munmap(reader->channel, reader->channel_bytes);
	g_free(reader);
}

void reader_export_counts(const struct channel_reader *reader)
{
	counters_export(&reader->counters);
	reader->image->process->overhead_ns = reader->work_ns;
}

/* Waiting is no part of the overhead, which is CPU time. */
static void tell_of_waiting(const struct channel_reader *reader)
{
	const struct process *process = reader->image->process;
	const double waited_ns = (double)reader->channel->waited_ticks * reader->scale->ns_per_tick;

	if (waited_ns > NS_PER_S &&
	    waited_ns > LONG_WAIT_SHARE * (double)(reader->counters.time_ns - process->start_ns))
		notice_add(reader->image->profile, NOTICE_WAITED, process->name, 0);
}

void reader_rename_threads(struct channel_reader *reader)
{
	g_autoptr(GArray) tids = process_threads(reader->image->process->pid);
	g_autoptr(GHashTable) threads = g_hash_table_new(NULL, NULL);

	for (guint i = 0; i < reader->rings->len; i++) {
		struct thread_counters *thread = &ring_at(reader, i)->thread;

		g_hash_table_insert(threads, GUINT_TO_POINTER(thread->tid), thread);
	}
	FOR_EACH(const pid_t, tid, tids) {
		struct process_status status;
		struct thread_counters *thread =
			failed(process_read_status(*tid, &status))
				? NULL
				: g_hash_table_lookup(threads, GINT_TO_POINTER(status.own_tid));

		if (thread)
			g_strlcpy(thread->name, status.name, sizeof(thread->name));
	}
}

void reader_export_threads(const struct channel_reader *reader)
{
	g_array_set_size(reader->image->living_threads, 0);
	for (guint i = 0; i < reader->rings->len; i++)
		counters_export_thread(&reader->counters, &ring_at(reader, i)->thread);
}

void reader_before_exit(struct channel_reader *reader)
{
	code_scan(reader->code, reader->counters.time_ns);
	reader_rename_threads(reader);
	reader_export_counts(reader);
	reader->settings->before_exit(reader->image, reader->settings->context);
}

void reader_hold_exiting(struct channel_reader *reader, const struct ring_reader *ring,
			 struct exit_body thread)
{
	struct image *image = reader->image;
	g_autoptr(GArray) tids = process_threads(image->process->pid);

	reader->exiting = ring;
	image->exiting_threads = g_array_new(false, false, sizeof(struct thread_sample));
	FOR_EACH(const pid_t, tid, tids) {
		const struct thread_sample sample = { *tid, .sp = thread.stack_pointer,
						      .thread_pointer = thread.thread_pointer,
						      .has_registers = true };
		struct process_status status;

		if (tids->len == 1 || (!failed(process_read_status(*tid, &status)) &&
				       status.own_tid == (pid_t)ring->thread.tid))
			g_array_append_val(image->exiting_threads, sample);
	}
	reader_before_exit(reader);
	g_clear_pointer(&image->exiting_threads, g_array_unref);
}

void reader_finish(struct channel_reader *reader)
{
	reader_drain(reader);
	tell_of_waiting(reader);
	reader_export_counts(reader);
	reader_export_threads(reader);
	reader_free(reader);
}
