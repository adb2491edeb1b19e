#include "serve/continuous.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "heap/recording.h"
#include "report/findings/findings.h"
#include "serve/access.h"
#include "serve/reply.h"
#include "serve/snapshots.h"
#include "target/process.h"

#define TURN_NS (50 * NS_PER_MS)
#define UPKEEP_PERIOD_NS NS_PER_S
/* A process that has just started must finish loading its allocator. */
#define FIRST_PAUSE_NS NS_PER_S
/* An attempt may pause the target, so attempts on one process come ever more seldom. */
#define MAX_PAUSE_NS (300 * NS_PER_S)
/* An ended process stays long enough for the next scrape to get its last allocations. */
#define ENDED_AGE_NS (60 * NS_PER_S)
#define MAX_ENDED 128

struct order {
	struct profile_request asked; /* for a window, its profile is that of the window's start */
	struct continuous *continuous;
};

struct continuous {
	struct watched *target;
	const struct trace_settings *settings;
	GThread *thread;
	atomic_bool is_closing;
	int wake_fd; /* wakes the thread */
	int end_fd;  /* wakes the event loop */
	/* struct order *: to the thread, and back. */
	GAsyncQueue *waiting;
	GAsyncQueue *answered;
	GMutex lock; /* guards counts */
	struct trace_counts counts;

	/* For the event loop: the order with `seconds` that is under way, or NULL. */
	const struct order *latest_window;

	/* For the thread. */
	struct trace *trace; /* or NULL */
	pid_t pid;
	struct error *obstacle;	  /* why there is no trace */
	struct trace_counts past; /* of ended traces and forgotten processes */
	struct order *window;	  /* the one that has begun, or NULL */
};

static bool is_window(const struct order *order)
{
	return !order->asked.is_cumulative;
}

static void hand_back(struct order *order)
{
	const struct continuous *self = order->continuous;

	g_async_queue_push(self->answered, order);
	eventfd_write(self->end_fd, 1);
}

static void refuse(struct order *order, const struct error *reason)
{
	order->asked.error = error_new("%s", reason->message);
	order->asked.error->hint = g_strdup(reason->hint);
	hand_back(order);
}

/* Whose an ended process was cannot be told any more, so only some clients get those. */
static struct error *restrict_to_owner(struct profile *profile, uid_t owner)
{
	for (guint i = profile->processes->len; owner != ANY_OWNER && i--;) {
		const struct process *process = profile->processes->pdata[i];

		if (process->ending == ENDING_RUNNING)
			TRY(access_check_process(process->pid, owner));
		if (process->ending != ENDING_RUNNING ||
		    !thread_has_memory(process_live_thread(process->pid)))
			g_ptr_array_remove_index(profile->processes, i);
	}
	return NULL;
}

/* Takes the profile. */
static void answer(struct profile *profile, void *context)
{
	struct order *order = context;
	struct profile_request *asked = &order->asked;

	asked->error = restrict_to_owner(profile, asked->owner);
	asked->is_forbidden = asked->error;
	snapshot_empty_ended(profile);
	if (asked->profile)
		snapshot_subtract(profile, asked->profile);
	if (!asked->error)
		profile_request_encode(asked, profile);
	profile_free(profile);
	hand_back(order);
}

static void begin_window(struct profile *profile, void *order)
{
	snapshot_empty_ended(profile);
	((struct order *)order)->asked.profile = profile;
}

static bool is_over(const struct order *window)
{
	return clock_now_ns() >= window->asked.start_ns + window->asked.duration_ns ||
	       profile_request_is_abandoned(&window->asked);
}

/* Returns whether an order is waiting for the previous snapshot to end. */
static bool serve_orders(struct continuous *self)
{
	if (self->window && is_over(self->window)) {
		if (!trace_snapshot(self->trace, answer, self->window))
			return true;
		self->window = NULL;
	}
	for (struct order *order; (order = g_async_queue_try_pop(self->waiting));) {
		const bool begins_window = is_window(order);

		if (profile_request_is_abandoned(&order->asked)) {
			order->asked.error = error_new("the request was given up");
			hand_back(order);
		} else if (!trace_snapshot(self->trace, begins_window ? begin_window : answer,
					   order)) {
			g_async_queue_push_front(self->waiting, order);
			return true;
		} else if (begins_window) {
			self->window = order;
		}
	}
	return false;
}

static void publish_counts(struct continuous *self)
{
	struct trace_counts counts = self->past;

	if (self->trace)
		trace_counts_add(&counts, trace_peek(self->trace));
	g_mutex_lock(&self->lock);
	trace_counts_raise(&self->counts, &counts);
	g_mutex_unlock(&self->lock);
	eventfd_write(self->end_fd, 1);
}

static void count_forgotten(const struct process *process, void *counts)
{
	trace_counts_add_process(counts, process);
}

/* Returns false if the target's name has left the traced process, whose children may run on. */
static bool keep_up(struct continuous *self)
{
	const uint64_t window_ns = self->window ? self->window->asked.duration_ns : 0;
	pid_t pid;

	trace_forget_ended(self->trace, &(struct forgetting){ ENDED_AGE_NS + window_ns, MAX_ENDED,
							      count_forgotten, &self->past });
	trace_synchronize(self->trace);
	publish_counts(self);
	return !failed(watched_find(self->target, &pid)) && pid == self->pid;
}

static void set_obstacle(struct continuous *self, struct error *obstacle)
{
	error_free(self->obstacle);
	self->obstacle = obstacle;
}

static void finish_trace(struct continuous *self)
{
	struct profile *profile = trace_finish(g_steal_pointer(&self->trace));
	g_autofree char *overhead_stop = describe_overhead_stop(profile);

	if (overhead_stop)
		log_notice("%s", overhead_stop);
	set_obstacle(self, error_new("%s", overhead_stop ?: "the trace has ended"));
	trace_counts_add(&self->past, profile);
	publish_counts(self);
	if (self->window)
		answer(profile, g_steal_pointer(&self->window));
	else
		profile_free(profile);
	malloc_trim(0);
}

static void follow_trace(struct continuous *self)
{
	uint64_t upkeep_ns = 0;

	for (bool goes_on = true; goes_on && !self->is_closing;) {
		eventfd_read(self->wake_fd, &(eventfd_t){ 0 });
		goes_on = trace_advance(self->trace, serve_orders(self) ? NS_PER_MS : TURN_NS,
					self->wake_fd);
		if (goes_on && clock_now_ns() >= upkeep_ns) {
			upkeep_ns = clock_now_ns() + UPKEEP_PERIOD_NS;
			goes_on = keep_up(self);
		}
	}
	finish_trace(self);
}

static void refuse_for_a_while(struct continuous *self)
{
	const uint64_t end_ns = clock_now_ns() + FIRST_PAUSE_NS;

	for (uint64_t now_ns; !self->is_closing && (now_ns = clock_now_ns()) < end_ns;) {
		eventfd_read(self->wake_fd, &(eventfd_t){ 0 });
		for (struct order *order; (order = g_async_queue_try_pop(self->waiting));)
			refuse(order, self->obstacle);
		if (!self->is_closing)
			poll(&(struct pollfd){ .fd = self->wake_fd, .events = POLLIN }, 1,
			     (int)((end_ns - now_ns) / NS_PER_MS) + 1);
	}
}

static void attach_again(struct continuous *self)
{
	struct error *error = trace_attach(self->settings, self->pid, &self->trace);

	if (!error) {
		log_notice("sampling %s (pid %d) again", self->target->name, self->pid);
		return;
	}
	log_notice("%s is not sampled: %s", self->target->name, error->message);
	set_obstacle(self, error);
	self->past.failed++;
	publish_counts(self);
}

static void *run(void *context)
{
	struct continuous *self = context;
	uint64_t pause_ns = FIRST_PAUSE_NS, due_ns = 0;

	while (!self->is_closing || self->trace) {
		if (self->trace) {
			follow_trace(self);
			due_ns = clock_now_ns() + pause_ns;
		}

		pid_t pid;
		struct error *absence = watched_find(self->target, &pid);

		if (absence) {
			set_obstacle(self, absence);
		} else if (pid != self->pid) {
			set_obstacle(self, error_new("pid %d has only just started", pid));
			self->pid = pid;
			pause_ns = FIRST_PAUSE_NS;
			due_ns = 0;
		} else if (clock_now_ns() >= due_ns && !self->is_closing) {
			attach_again(self);
			pause_ns = MIN(4 * pause_ns, MAX_PAUSE_NS);
			due_ns = clock_now_ns() + pause_ns;
		}
		if (!self->trace)
			refuse_for_a_while(self);
	}
	return NULL;
}

static struct error *start(struct continuous *self)
{
	if (self->wake_fd < 0)
		return error_errno(errno, "cannot make an eventfd");
	TRY(watched_find(self->target, &self->pid));
	TRY(trace_attach(self->settings, self->pid, &self->trace));
	self->thread = g_thread_try_new("heaptap-sampling", run, self, NULL);
	if (self->thread)
		return NULL;
	finish_trace(self);
	return error_new("heaptap cannot start a thread");
}

struct error *continuous_start(struct watched *target, const struct trace_settings *settings,
			       int end_fd, struct continuous **out)
{
	struct continuous *self = g_new0(struct continuous, 1);

	self->target = target;
	self->settings = settings;
	self->end_fd = end_fd;
	self->waiting = g_async_queue_new();
	self->answered = g_async_queue_new();
	g_mutex_init(&self->lock);
	self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	struct error *error = start(self);

	if (error)
		continuous_free(self);
	else
		*out = self;
	return error;
}

void continuous_handle(struct continuous *self, const struct profile_request *asked)
{
	struct order order = { *asked, self };
	const struct order *other = self->latest_window;

	order.asked.is_cumulative |= !asked->duration_ns;
	order.asked.start_ns = clock_now_ns();
	/* Each window holds a whole profile. */
	if (is_window(&order) && other) {
		reply_retry_at(asked->request, other->asked.start_ns + other->asked.duration_ns,
			       "another request with seconds is under way");
		return;
	}

	struct order *queued = g_memdup2(&order, sizeof(order));

	if (is_window(&order))
		self->latest_window = queued;
	g_async_queue_push(self->waiting, queued);
	eventfd_write(self->wake_fd, 1);
}

void continuous_collect(struct continuous *self)
{
	if (!self)
		return;
	g_mutex_lock(&self->lock);
	self->target->counts = self->counts;
	g_mutex_unlock(&self->lock);
	for (struct order *order; (order = g_async_queue_try_pop(self->answered)); g_free(order)) {
		if (order == self->latest_window)
			self->latest_window = NULL;
		profile_request_answer(&order->asked);
	}
}

void continuous_free(struct continuous *self)
{
	self->is_closing = true;
	eventfd_write(self->wake_fd, 1);
	if (self->thread)
		g_thread_join(self->thread);
	for (struct order *order; (order = g_async_queue_try_pop(self->waiting));)
		refuse(order, self->obstacle);
	continuous_collect(self);
	error_free(self->obstacle);
	g_async_queue_unref(self->waiting);
	g_async_queue_unref(self->answered);
	g_mutex_clear(&self->lock);
	close_fd(&self->wake_fd);
	g_free(self);
}
