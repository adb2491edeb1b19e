#include "trace/observer.h"

#include <fcntl.h>
#include <signal.h>

#include "base/clock.h"
#include "memory/pagemap.h"
#include "target/process.h"
#include "trace/class_counter.h"
#include "trace/machine.h"
#include "trace/memory_sampler.h"
#include "trace/timeline.h"

#define OOM_WINDOW_NS (2 * NS_PER_S)

/* An image's trace_state. */
struct observed {
	struct timeline_mark mark;
	uint64_t samples;
	uint64_t peak_rss_bytes;
	struct figure last_rss_bytes; /* read while it was held at its exit */
	uint64_t held_since_ns;	      /* at its exit, or 0 */
};

static struct observed *observed(struct image *image)
{
	if (!image->trace_state)
		image->trace_state = g_new0(struct observed, 1);
	return image->trace_state;
}

void observer_init(struct observer *observer, struct recording *recording, bool searches_leaks,
		   uint64_t max_memory_bytes)
{
	const uint64_t room_bytes = reading_room_bytes(max_memory_bytes);

	*observer = (struct observer){ .recording = recording,
				       .history = footprint_history_new(),
				       .class_counter = class_counter_new(room_bytes),
				       .searches = leak_searches_new(recording, max_memory_bytes),
				       .searches_leaks = searches_leaks,
				       .oom_kills = machine_oom_kills() };
	observer->sampler = memory_sampler_new(observer->history, room_bytes);
}

void observer_clear(struct observer *observer)
{
	leak_searches_limit(observer->searches, true);
	g_clear_pointer(&observer->class_counter, class_counter_free);
	g_clear_pointer(&observer->sampler, memory_sampler_free);
	g_clear_pointer(&observer->searches, leak_searches_free);
	g_clear_pointer(&observer->history, footprint_history_free);
	for (guint i = 0; i < observer->recording->images->len; i++)
		g_free(((struct image *)observer->recording->images->pdata[i])->trace_state);
}

static struct figure read_rss(const struct observer *observer, struct image *image)
{
	struct memory_reading *memory = &image->process->memory;
	struct process_status status;

	if (failed(process_read_status(image->process->pid, &status)) || !status.has_memory)
		return NOT_MEASURED;
	observed(image)->peak_rss_bytes =
		MAX(observed(image)->peak_rss_bytes, status.peak_rss_bytes);
	/* A process that is ending may be giving its memory back. */
	if (image->process->ending == ENDING_RUNNING)
		footprint_history_add_status(observer->history, image->process,
					     recording_now_ns(observer->recording), &status);
	/* A full reading keeps its own figures, which add up. */
	if (!is_measured(memory->ledger.files)) {
		memory->rss_bytes = figure_of(status.rss_bytes);
		memory->swap_bytes = figure_of(status.swap_bytes);
	}
	return figure_of(status.rss_bytes);
}

/* A gate's pages become resident one by one, which must not pass for the process's growth. */
static struct figure read_gate_bytes(const struct image *image)
{
	struct area state = { .mapping = { .start = image->gate_state.start,
					   .end = image->gate_state.end,
					   .readable = true } };
	AUTO_CLOSE int pagemap =
		state.mapping.end ? process_open(image->process->pid, "pagemap", O_RDONLY) : -1;

	if (pagemap < 0)
		return NOT_MEASURED;
	pagemap_count(pagemap, &state, 0);
	return figure_of(state.usage.anonymous_bytes);
}

static void add_sample(struct image *image, uint64_t time_ns, struct figure rss_bytes)
{
	struct process *process = image->process;
	struct memory_reading *memory = &process->memory;

	if (is_measured(memory->rss_bytes))
		memory->peak_rss_bytes = figure_of(
			MAX(observed(image)->peak_rss_bytes, figure_or_zero(memory->rss_bytes)));
	if (process->untraced_reason)
		return;
	if (image->sees_maps)
		map_table_given_back(image->maps, &process->given_back_calls,
				     &process->given_back_bytes);
	if (image->sees_waits)
		wait_table_export(image->waits, process);
	timeline_add(process, &observed(image)->mark, time_ns, rss_bytes, read_gate_bytes(image));
}

/* The kernel counts its kills for lack of memory, but does not name the processes. */
static bool memory_ran_out(struct observer *observer)
{
	const uint64_t now_ns = clock_now_ns();
	const uint64_t kills = machine_oom_kills();

	if (kills != observer->oom_kills)
		observer->oom_kill_seen_ns = now_ns;
	observer->oom_kills = kills;
	return observer->oom_kill_seen_ns && now_ns - observer->oom_kill_seen_ns < OOM_WINDOW_NS;
}

static void explain_kill(struct observer *observer, struct process *process)
{
	if (process->ending == ENDING_KILLED && process->end_code == SIGKILL &&
	    memory_ran_out(observer))
		process->ending = ENDING_OUT_OF_MEMORY;
}

/* A server's workers name themselves soon after the fork, so titles are read ever less often. */
static void read_title(const struct recording *recording, struct image *image)
{
	const uint64_t samples = ++observed(image)->samples;

	if (image->process->origin != ORIGIN_FORK || samples & (samples - 1))
		return;

	g_autofree char *title = process_title(image->process->pid);

	if (title)
		image->process->command = profile_string(recording->profile, title);
}

void observer_sample(struct observer *observer)
{
	const struct recording *recording = observer->recording;

	memory_ran_out(observer);
	for (guint i = 0; i < recording->images->len; i++) {
		struct image *image = recording->images->pdata[i];

		if (image->process->ending != ENDING_RUNNING || observed(image)->held_since_ns)
			continue;
		observer->engine->operations->read_counts(observer->engine, image);
		read_title(recording, image);
		image->process->end_ns = recording_now_ns(recording);
		add_sample(image, image->process->end_ns, read_rss(observer, image));
	}
	if (!observer->takes_readings)
		return;
	class_counter_poll(observer->class_counter, observer->recording);
	memory_sampler_poll(observer->sampler, observer->recording);
	leak_searches_limit(observer->searches, false);
}

void observer_before_exit(struct image *image, void *context)
{
	struct observer *observer = context;

	if (image->exiting_threads)
		observed(image)->held_since_ns = recording_now_ns(observer->recording);
	explain_kill(observer, image->process);

	const struct figure rss_bytes = read_rss(observer, image);

	/* The kernel is already freeing the killed process's pages, which others wait for. */
	if (image->process->ending == ENDING_OUT_OF_MEMORY)
		return;
	observed(image)->last_rss_bytes = rss_bytes;

	/* A killed process is held too briefly, and an exec loses nothing. */
	const bool searches = observer->searches_leaks && image->exiting_threads &&
			      !leak_searches_are_running(observer->searches);

	memory_sampler_forget(observer->sampler, image);
	memory_sampler_read_held(observer->sampler, observer->recording, image, rss_bytes,
				 searches ? leak_searches_add(observer->searches, image) : NULL);
}

void observer_after_exit(struct image *image, void *context)
{
	struct observer *observer = context;

	/* The time for which heaptap held the process would look like the end of its growth. */
	if (observed(image)->held_since_ns)
		image->process->end_ns = observed(image)->held_since_ns;
	explain_kill(observer, image->process);
	class_counter_forget(observer->class_counter, image);
	memory_sampler_forget(observer->sampler, image);
	leak_searches_end_image(observer->searches, image);
	add_sample(image, image->process->end_ns, observed(image)->last_rss_bytes);
	g_clear_pointer(&image->trace_state, g_free);
}

void observer_finish(struct observer *observer)
{
	const struct recording *recording = observer->recording;

	class_counter_finish(observer->class_counter, recording);
	for (guint i = 0; i < recording->images->len; i++) {
		struct image *image = recording->images->pdata[i];

		add_sample(image, recording->profile->duration_ns, read_rss(observer, image));
		if (observer->takes_readings)
			memory_sampler_read_now(observer->sampler, recording, image);
		leak_searches_end_image(observer->searches, image);
	}
}

void observer_annotate(const struct observer *observer, struct profile *snapshot)
{
	memory_sampler_apply_pins(observer->sampler, observer->recording, snapshot);
	leak_searches_apply(observer->searches, snapshot);
}
