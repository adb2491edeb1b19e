/* Loads the BPF engine, and starts to follow the target. */
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>

#include "base/units.h"
#include "engine/bpf/drain.h"
#include "engine/bpf/maps/features.h"
#include "memory/allocators/in_use.h"
#include "target/process.h"

#define USUAL_EVENTS 2 /* the C library's entries, and its returns */
#define REHEARSAL_MEMORY_BYTES (16 * MIB)

/* A process's own profiler cannot unwind past a return probe. Go handles every signal anyway. */
static bool profiles_itself(const struct process_status *status)
{
	return process_handles(status, SIGPROF) && !process_handles(status, SIGSTKFLT);
}

/* A seccomp filter can be added at any time, so what counts is the kernel, not the target. */
static bool return_probes_are_safe(const struct engine_settings *settings)
{
	const char *tunables = getenv("GLIBC_TUNABLES") ?: "";
	struct process_status status;
	const bool has_status =
		!settings->command && !failed(process_read_status(settings->pid, &status));
	const bool has_shadow_stack =
		settings->command ? strstr(tunables, "SHSTK") || strstr(tunables, "_gcs")
				  : has_status && status.has_shadow_stack;

	if (has_status && profiles_itself(&status))
		return false;
	return feature_return_probes_pass_seccomp() &&
	       (!has_shadow_stack || feature_return_probes_keep_shadow_stacks());
}

static struct error *load(struct bpf_engine *self)
{
	const struct recording *recording = self->settings.recording;

	TRY(feature_check_bpf());

	/* The check forks, so it precedes every descriptor that a child would hold open. */
	const bool may_probe_returns =
		!recording->profile->injected && return_probes_are_safe(&self->settings);

	TRY(tracefs_open(&self->tracefs));
	TRY(calibrate(self->tracefs, &self->costs, &self->calibration_closing));
	TRY(programs_load(self->settings.max_memory_bytes, recording->profile, &self->programs));
	if (may_probe_returns)
		TRY(programs_attach(self->programs, "on_signal"));
	self->probes = probes_new(self->programs, self->tracefs, &self->costs, may_probe_returns);
	TRY(live_table_new(self->programs, &self->blocks));
	TRY(slots_new(self->programs, self->blocks, &self->slots));
	TRY(ring_map(&self->ring, self->programs->ring, self->programs->sizes.ring_bytes));
	return perf_follower_init(&self->by_perf, &self->tracees, self->programs);
}

static struct error *listen_to(const struct engine *engine, int fd, uint32_t mode)
{
	struct epoll_event event = { .events = EPOLLIN | mode };

	if (epoll_ctl(engine->fd, EPOLL_CTL_ADD, fd, &event))
		return error_errno(errno, "cannot wait for the probes");
	return NULL;
}

static void begin_reading(struct bpf_engine *self)
{
	const uint64_t start_ns = self->settings.recording->start_ns;

	self->meter.time_ns = start_ns;
	self->reader = (struct record_reader){ self->programs, self->slots,
					       start_ns - kernel_clock_offset_ns() };
}

static struct error *attach(struct bpf_engine *self)
{
	const GPtrArray *images = self->settings.recording->images;

	/* Placing the probes may take seconds, in which nothing is counted. */
	recording_stop_clock(self->settings.recording);
	TRY(perf_follower_attach(&self->by_perf, self->settings.pid));
	begin_reading(self);
	for (guint i = 0; i < images->len; i++)
		if (state_at(self, i)->allocators)
			return NULL;
	if (process_has_go(self->settings.pid))
		return error_hint(
			error_new(
				"cannot trace pid %d: it is written in Go, and has no C allocator",
				self->settings.pid),
			GO_HEAP_ADVICE);
	return error_hint(
		error_new("cannot trace pid %d: %s", self->settings.pid, NO_KNOWN_ALLOCATOR),
		"'heaptap explain %d' still shows where its memory is", self->settings.pid);
}

static struct error *start(struct bpf_engine *self)
{
	struct recording *recording = self->settings.recording;

	TRY(load(self));
	recording->profile->engine = ENGINE_BPF;
	recording->profile->peak_approximate =
		!self->programs->sizes.has_buckets && !recording->profile->injected;
	if (self->settings.follow_children)
		self->programs->control->new_task_cost_ns = USUAL_EVENTS * self->costs.copy_ns;
	tracees_init(&self->tracees, &self->settings, self->probes, self->slots, self->programs);
	if (recording->profile->injected)
		self->tracees.gates = gates_new(recording);
	/* The ring is readable whenever it holds anything, and we want only its wake-ups. */
	TRY(listen_to(&self->engine, self->programs->ring, EPOLLET));
	TRY(listen_to(&self->engine, task_events_fd(self->by_perf.reader), 0));
	TRY(listen_to(&self->engine, self->tracees.deaths, 0));
	if (!self->settings.command)
		return attach(self);

	recording_restart_clock(recording);
	begin_reading(self);
	self->programs->control->hold_budget_ns = HOLD_BUDGET_NS;
	self->by_ptrace = (struct ptrace_follower){ .tracees = &self->tracees,
						    .read_task_events = drain_task_events,
						    .before_exit = drain_before_exit,
						    .context = self };
	TRY(ptrace_follower_start(&self->by_ptrace, self->settings.command));
	command_release(self->settings.command, NULL);
	return NULL;
}

struct error *bpf_engine_start(const struct engine_settings *settings, struct engine **out)
{
	struct bpf_engine *self = g_new0(struct bpf_engine, 1);

	self->engine = (struct engine){ &bpf_engine_operations, epoll_create1(EPOLL_CLOEXEC) };
	self->settings = *settings;

	struct error *error = start(self);

	if (error)
		bpf_engine_operations.free(&self->engine);
	else
		*out = &self->engine;
	return error;
}

struct error *bpf_engine_rehearse(struct probe_costs *costs)
{
	struct bpf_engine *self = g_new0(struct bpf_engine, 1);
	struct recording *recording = recording_new(true, 0);

	self->engine.fd = -1;
	self->settings = (struct engine_settings){ .recording = recording,
						   .pid = getpid(),
						   .max_memory_bytes = REHEARSAL_MEMORY_BYTES };

	struct error *error = load(self);

	*costs = self->costs;
	bpf_engine_operations.free(&self->engine);
	recording_free(recording);
	return error;
}
