/* The BPF engine: puts its parts together, and keeps notices, records and endings in order. */
#include "engine/engine.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "engine/bpf/features.h"
#include "engine/bpf/holder.h"
#include "engine/bpf/records.h"
#include "engine/bpf/ring.h"
#include "engine/bpf/tally.h"
#include "engine/bpf/watcher.h"
#include "target/process.h"

#define RECORDS_PER_TURN 4096
#define RECORDS_PER_RELEASE 128
#define BUSY_RECORD_PAUSE_US 20
#define HOLD_BUDGET_NS ((__s64)(500 * NS_PER_MS))
#define REHEARSAL_MEMORY_BYTES (16 << 20)
#define HOLD_SHARE_DIVISOR 10
#define IDLE_PER_RECONCILING 4

struct bpf_engine {
	struct engine engine;
	struct engine_settings settings;
	struct tracefs *tracefs;
	struct probe_costs costs;
	struct job calibration_closing;
	struct programs *programs;
	struct block_table *blocks;
	struct slots *slots;
	struct probes *probes;
	struct sideband *sideband;
	struct ring ring;
	struct record_reader reader;
	struct tracees tracees;
	struct holder holder;
	struct overhead_meter meter;
	uint64_t execs_seen;
	uint64_t refilled_ns;
	uint64_t lost_records; /* when the sites' tables were last rid of their lost frees */
	uint64_t next_reconciling_ns;
	/* What the last synchronize() added to the profile's. */
	uint64_t passing_losses[LOSS_COUNT];
};

static struct bpf_engine *from(const struct engine *engine)
{
	return (struct bpf_engine *)engine;
}

static struct image_state *state_at(const struct bpf_engine *self, guint index)
{
	return ((struct image *)self->settings.recording->images->pdata[index])->engine_state;
}

/*
 * The watcher may start an image before its exec is over, and the probes then take that exec for
 * the image's end. A real one has a notice, so a mark that outlasts the notices was false.
 */
static GPtrArray *images_marked_as_execed(struct bpf_engine *self)
{
	const uint64_t execs = self->programs->control->execs;
	GPtrArray *marked = execs == self->execs_seen ? NULL : g_ptr_array_new();

	self->execs_seen = execs;
	for (guint i = 0; marked && i < self->settings.recording->images->len; i++)
		if (state_at(self, i)->slot && state_at(self, i)->slot->counts->has_execed)
			g_ptr_array_add(marked, state_at(self, i)->slot);
	return marked;
}

static void read_notices(void *context)
{
	struct bpf_engine *self = context;
	volatile struct control *control = self->programs->control;
	const uint64_t holds = control->holds_asked;
	g_autoptr(GPtrArray) marked = images_marked_as_execed(self);

	atomic_thread_fence(memory_order_acquire);
	watcher_read(&self->tracees, self->sideband);
	control->holds_answered = holds;
	for (guint i = 0; marked && i < marked->len; i++) {
		struct slot *slot = marked->pdata[i];

		if (slot->image->process->ending == ENDING_RUNNING)
			slot->counts->has_execed = false;
	}
}

/* Notices come first, so that each stack finds the code that it ran. */
static uint64_t begin_reading(struct bpf_engine *self)
{
	const uint64_t end = ring_end(&self->ring);

	if (self->probes) /* or else we have stopped following */
		read_notices(self);
	return end;
}

/* Returns true if it stopped before the end. */
static bool read_records(struct bpf_engine *self, uint64_t end)
{
	const uint64_t start = self->ring.position;
	const struct record *record;

	for (unsigned i = 1; i <= RECORDS_PER_TURN && (record = ring_next(&self->ring, end)); i++) {
		record_deliver(&self->reader, record);
		if (i % RECORDS_PER_RELEASE == 0)
			ring_release(&self->ring);
	}
	ring_release(&self->ring);
	/* The thread that is still writing the next one may need our CPU. */
	if (self->ring.position == start && start < end)
		g_usleep(BUSY_RECORD_PAUSE_US);
	return self->ring.position < end;
}

static void catch_up(struct bpf_engine *self)
{
	const uint64_t end = begin_reading(self);

	while (read_records(self, end))
		block_table_maintain(self->blocks);
}

/* After lost records, the kernel's table tells which of the blocks that we know are still live. */
static void reconcile(struct bpf_engine *self, struct image *image)
{
	struct slot *slot = ((struct image_state *)image->engine_state)->slot;

	if (!slot || slot->counts->lost_records == slot->lost_records)
		return;
	slot->lost_records = slot->counts->lost_records;

	const uint64_t before_ns = recording_now_ns(self->settings.recording);
	g_autoptr(GHashTable) live = block_table_reported_blocks(self->blocks, slot->counts->tag);

	catch_up(self);
	site_table_lost_records(image->sites);
	site_table_reconcile(image->sites, before_ns, block_set_has, live);
}

/* Each lost free leaves a block in the sites' tables, which must not grow without end. */
static void reconcile_if_bloated(struct bpf_engine *self)
{
	const GPtrArray *images = self->settings.recording->images;
	const uint64_t lost = self->programs->control->losses[PROBE_LOSS_RECORD];
	const uint64_t visited_blocks =
		self->programs->sizes.buckets * BUCKET_WAYS + self->programs->control->tier_blocks;
	const uint64_t now_ns = clock_now_ns();

	if (lost - self->lost_records < visited_blocks || now_ns < self->next_reconciling_ns)
		return;
	self->lost_records = lost;
	for (guint i = 0; i < images->len; i++)
		reconcile(self, images->pdata[i]);
	self->next_reconciling_ns = now_ns + (clock_now_ns() - now_ns) * IDLE_PER_RECONCILING;
}

static void judge_allocator(struct bpf_engine *self, struct image *image)
{
	const struct image_state *state = image->engine_state;

	if (!state->allocators && !state->is_loading)
		recording_mark_untraced(self->settings.recording, image->process,
					NO_KNOWN_ALLOCATOR);
}

static void before_exit(struct image *image, void *context)
{
	struct bpf_engine *self = context;

	catch_up(self);
	reconcile(self, image);
	tally_counts(image);
	self->settings.before_exit(image, self->settings.context);
}

static void close_image(struct bpf_engine *self, struct image *image)
{
	struct image_state *state = image->engine_state;

	reconcile(self, image);
	judge_allocator(self, image);
	g_array_set_size(image->living_threads, 0);
	if (state->slot)
		state->slot->living_cost_ns = 0;
	tally_counts(image);
	tally_doubts(image, self->settings.recording->profile->losses);
	self->settings.after_exit(image, self->settings.context);
	recording_end_image(self->settings.recording, image);
	if (state->slot)
		slots_release(self->slots, state->slot);
	image_state_free(state);
}

static void close_ended_images(struct bpf_engine *self)
{
	GPtrArray *ended = self->tracees.ended;

	while (ended->len) {
		const guint count = ended->len; /* catching up may end more */

		catch_up(self);
		for (guint i = 0; i < count; i++)
			close_image(self, ended->pdata[i]);
		g_ptr_array_remove_range(ended, 0, count);
	}
}

/* A waiting thread may keep us from its CPU, so on a busy machine holds could add up. */
static void refill_hold_budget(struct bpf_engine *self)
{
	volatile __s64 *budget_ns = &self->programs->control->hold_budget_ns;
	const uint64_t now_ns = recording_now_ns(self->settings.recording);
	const __s64 earned_ns = (__s64)((now_ns - self->refilled_ns) / HOLD_SHARE_DIVISOR);

	self->refilled_ns = now_ns;
	if (self->settings.command)
		__atomic_fetch_add(budget_ns, MIN(earned_ns, HOLD_BUDGET_NS - *budget_ns),
				   __ATOMIC_RELAXED);
}

static bool advance(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	struct epoll_event ready[3];

	epoll_wait(engine->fd, ready, G_N_ELEMENTS(ready), 0);

	bool has_more = self->holder.tasks && holder_serve(&self->holder);
	g_autoptr(GArray) dead = watcher_deaths(&self->tracees);

	has_more |= read_records(self, begin_reading(self));
	for (guint i = 0; i < dead->len; i++)
		watcher_bury(&self->tracees, g_array_index(dead, pid_t, i));
	reconcile_if_bloated(self);
	close_ended_images(self);
	block_table_maintain(self->blocks);
	refill_hold_budget(self);
	self->programs->control->reader_asleep = !has_more;
	return has_more;
}

static bool is_done(const struct engine *engine)
{
	const struct bpf_engine *self = from(engine);

	return !g_hash_table_size(self->tracees.by_pid) &&
	       (!self->settings.command || self->settings.command->has_ended);
}

static void read_counts(struct engine *engine, struct image *image)
{
	(void)engine;
	tally_counts(image);
}

static void synchronize(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	const struct recording *recording = self->settings.recording;
	struct profile *profile = recording->profile;

	catch_up(self);
	for (guint i = 0; i < recording->images->len; i++)
		reconcile(self, recording->images->pdata[i]);
	close_ended_images(self);
	tally_threads(self->programs, self->slots, recording);

	uint64_t losses[LOSS_COUNT];

	for (size_t i = 0; i < LOSS_COUNT; i++)
		losses[i] = profile->losses[i] -= self->passing_losses[i];
	for (guint i = 0; i < recording->images->len; i++) {
		tally_counts(recording->images->pdata[i]);
		tally_doubts(recording->images->pdata[i], profile->losses);
	}
	tally_probe_losses(self->programs, profile->losses);
	profile->losses[LOSS_NOT_FOLLOWED] += watcher_may_have_missed(&self->tracees);
	for (size_t i = 0; i < LOSS_COUNT; i++)
		self->passing_losses[i] = profile->losses[i] - losses[i];
	profile->kernel_map_bytes = self->programs->sizes.fixed_bytes +
				    block_table_peak_bytes(self->blocks) +
				    slots_added_bytes(self->slots);
}

static double overhead(struct engine *engine)
{
	return tally_overhead(from(engine)->programs, &from(engine)->meter);
}

static void stop(struct engine *engine)
{
	struct bpf_engine *self = from(engine);
	const GPtrArray *images = self->settings.recording->images;

	catch_up(self);
	close_ended_images(self);
	for (guint i = 0; i < images->len; i++) {
		if (state_at(self, i)->slot)
			state_at(self, i)->slot->counts->is_counting = false;
		judge_allocator(self, images->pdata[i]);
	}
	self->programs->control->holds_answered = UINT64_MAX;
	self->programs->control->hold_budget_ns = 0;
	holder_release(&self->holder);
	g_hash_table_remove_all(self->tracees.by_pid);
	/* This also waits for the programs that are still running. */
	g_clear_pointer(&self->probes, probes_free);
	catch_up(self);
}

static void free_engine(struct engine *engine)
{
	struct bpf_engine *self = from(engine);

	holder_release(&self->holder);
	tracees_clear(&self->tracees);
	for (guint i = 0; i < self->settings.recording->images->len; i++)
		image_state_free(state_at(self, i));
	probes_free(self->probes);
	job_wait(&self->calibration_closing);
	tracefs_close(self->tracefs);
	sideband_close(self->sideband);
	ring_unmap(&self->ring);
	slots_free(self->slots);
	block_table_free(self->blocks);
	programs_free(self->programs);
	g_clear_pointer(&self->meter.cost_by_task, g_hash_table_unref);
	close_fd(&engine->fd);
	g_free(self);
}

static const struct engine_operations operations = {
	advance, is_done, read_counts, synchronize, overhead, stop, free_engine,
};

/* A filter can be added at any time, so no process is trusted with a return probe that it may hit.
 */
static bool return_probes_are_safe(const struct engine_settings *settings)
{
	const char *tunables = getenv("GLIBC_TUNABLES") ?: "";
	struct process_status status;
	const bool has_shadow_stack =
		settings->command ? strstr(tunables, "SHSTK") || strstr(tunables, "_gcs")
				  : !failed(process_read_status(settings->pid, &status)) &&
					    status.has_shadow_stack;

	return feature_return_probes_pass_seccomp() &&
	       (!has_shadow_stack || feature_return_probes_keep_shadow_stacks());
}

static struct error *load(struct bpf_engine *self)
{
	const struct recording *recording = self->settings.recording;

	TRY(feature_check_bpf());

	/* This forks, so it comes before anything that a child would hold open. */
	const bool may_probe_returns = return_probes_are_safe(&self->settings);

	TRY(tracefs_open(&self->tracefs));
	TRY(calibrate(self->tracefs, &self->costs, &self->calibration_closing));
	TRY(programs_load(self->settings.max_memory_bytes, recording->profile->has_stacks,
			  recording->profile->sample_bytes, &self->programs));
	self->probes = probes_new(self->programs, self->tracefs, &self->costs, may_probe_returns);
	TRY(block_table_new(self->programs, &self->blocks));
	TRY(slots_new(self->programs, self->blocks, &self->slots));
	TRY(ring_map(&self->ring, self->programs->ring, self->programs->sizes.ring_bytes));
	return sideband_open(&self->sideband);
}

static struct error *listen_to(const struct engine *engine, int fd, uint32_t mode)
{
	struct epoll_event event = { .events = EPOLLIN | mode };

	if (epoll_ctl(engine->fd, EPOLL_CTL_ADD, fd, &event))
		return error_errno(errno, "cannot wait for the probes");
	return NULL;
}

static struct error *attach(struct bpf_engine *self)
{
	const GPtrArray *images = self->settings.recording->images;

	TRY(watcher_attach(&self->tracees, self->settings.pid));
	for (guint i = 0; i < images->len; i++)
		if (state_at(self, i)->allocators)
			return NULL;
	return error_hint(
		error_new("cannot trace pid %d: %s", self->settings.pid, NO_KNOWN_ALLOCATOR),
		"'heaptap explain %d' still shows where its memory is", self->settings.pid);
}

static struct error *start(struct bpf_engine *self)
{
	struct recording *recording = self->settings.recording;

	TRY(load(self));
	recording_restart_clock(recording);
	recording->profile->engine = ENGINE_BPF;
	recording->profile->peak_approximate = !self->programs->sizes.has_buckets;
	self->meter.time_ns = clock_now_ns();
	self->reader = (struct record_reader){ self->programs, self->slots,
					       recording->start_ns - kernel_clock_offset_ns() };
	tracees_init(&self->tracees, &self->settings, self->probes, self->slots, self->programs);
	/* The ring is readable whenever it holds anything, and we want only its wake-ups. */
	TRY(listen_to(&self->engine, self->programs->ring, EPOLLET));
	TRY(listen_to(&self->engine, sideband_fd(self->sideband), 0));
	TRY(listen_to(&self->engine, self->tracees.deaths, 0));
	if (!self->settings.command)
		return attach(self);

	self->programs->control->hold_budget_ns = HOLD_BUDGET_NS;
	self->holder = (struct holder){ .tracees = &self->tracees,
					.read_notices = read_notices,
					.before_exit = before_exit,
					.context = self };
	holder_seize(&self->holder, self->settings.command);
	command_release(self->settings.command, NULL);
	return NULL;
}

struct error *bpf_engine_start(const struct engine_settings *settings, struct engine **out)
{
	struct bpf_engine *self = g_new0(struct bpf_engine, 1);

	self->engine = (struct engine){ &operations, epoll_create1(EPOLL_CLOEXEC) };
	self->settings = *settings;

	struct error *error = start(self);

	if (error)
		free_engine(&self->engine);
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
	free_engine(&self->engine);
	recording_free(recording);
	return error;
}
