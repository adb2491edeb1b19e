#include "cli/session.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/address_limit.h"
#include "base/clock.h"
#include "base/log.h"

#include "eventlog/logd.h"
#include "naming/late_names.h"
#include "profile/notices.h"
#include "report/findings/findings.h"
#include "report/text/text.h"
#include "trace/leak_search.h"

#define TURN_NS (100 * NS_PER_MS)
#define CHECKPOINT_PERIOD_NS (45 * NS_PER_S)
/* The sender of a request to end may soon kill both the command and heaptap. */
#define SHUTDOWN_CHECKPOINT_NS NS_PER_S
/* timeout and others send one request twice: to heaptap, and to its process group. */
#define SAME_REQUEST_NS (200 * NS_PER_MS)
#define DAEMON_NOTICE_NS (300 * NS_PER_MS)
#define FIELD(name) offsetof(struct session_settings, name)

const struct option_spec session_options[] = {
	{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
	  .help = "The profile (default: heaptap.NAME.PID.heap)" },
	{ "checkpoint", 0, OPTION_DURATION, FIELD(checkpoint_ns), "TIME",
	  .help = "Save the profile this often while tracing (default: 45s)",
	  .must_be_positive = true },
	{ "no-leak-check", 0, OPTION_FLAG, FIELD(trace.no_leak_check),
	  .help = "Skip the search for lost blocks that ends the trace" },
	{ "event-log", 0, OPTION_TEXT, FIELD(event_log), "SOCKET",
	  .help = "Also send events to Android's logd, or to this socket",
	  .value_is_optional = true },
	{ "dalvik-tags", 0, OPTION_FLAG, FIELD(dalvik_tags),
	  .help = "With --event-log: add Dalvik's events" },
	{ "quiet", 'q', OPTION_FLAG, FIELD(quiet),
	  .help = "Save the profile, but print no report" },
	{ 0 },
};

/* Times on the monotonic clock; NEVER while nothing is planned. */
#define NEVER UINT64_MAX

struct schedule {
	uint64_t checkpoint_ns;
	uint64_t give_up_ns;
	uint64_t daemon_notice_ns;
	uint64_t stop_request_ns; /* of the first SIGINT or SIGTERM */
	bool is_asked_to_end;
	bool wants_snapshot;
	bool knows_of_daemons;
};

struct error *session_open(struct session *session, const struct session_settings *settings,
			   const char *name, pid_t pid)
{
	session->settings = settings;
	log_set_quiet(settings->quiet);
	TRY(trace_options_check(&settings->trace));
	if (settings->dalvik_tags && !settings->event_log)
		return error_usage("--dalvik-tags needs --event-log");
	TRY(profile_target_open(&session->target, settings->output, name, pid));
	if (settings->event_log)
		TRY(logd_open(*settings->event_log ? settings->event_log : LOGD_SOCKET,
			      settings->dalvik_tags, &session->logd));
	session->signals = signals_catch(session->command);
	return NULL;
}

void session_close(struct session *session)
{
	logd_close(session->logd);
	profile_target_close(&session->target);
}

static bool command_is_running(const struct session *session)
{
	return session->command && !session->command->has_ended;
}

/* What a signal means is up to the command, which is traced for as long as it goes on. */
static void interrupt(const struct session *session, struct schedule *schedule, int number)
{
	const uint64_t now_ns = clock_now_ns();
	const bool asks_to_stop = number == SIGINT || number == SIGTERM;

	if (session->command && !asks_to_stop && number != SIGHUP && number != SIGQUIT)
		return;
	schedule->is_asked_to_end = true;
	if (asks_to_stop)
		schedule->stop_request_ns = MIN(schedule->stop_request_ns, now_ns);
	if (!command_is_running(session) ||
	    (asks_to_stop && now_ns - schedule->stop_request_ns > SAME_REQUEST_NS))
		schedule->give_up_ns = 0;
	else if (schedule->checkpoint_ns != NEVER)
		schedule->checkpoint_ns =
			MIN(schedule->checkpoint_ns, now_ns + SHUTDOWN_CHECKPOINT_NS);
}

static void leave_display(const struct session *session)
{
	if (session->display)
		session->display->leave(session->display->context);
}

/* A command that is still loading gets its SIGTSTP through heaptap, so it must stop first. */
static void suspend(const struct session *session)
{
	if (command_is_running(session))
		trace_advance(session->trace, TURN_NS, -1);
	leave_display(session);
	signals_suspend();
}

static void take_signals(struct session *session, struct schedule *schedule)
{
	for (int number; (number = signals_next());) {
		if (number == SIGUSR1)
			schedule->wants_snapshot = true;
		else if (number == SIGTSTP)
			suspend(session);
		else
			interrupt(session, schedule, number);
	}
}

static uint64_t next_checkpoint_ns(const struct session *session)
{
	if (session->target.stream)
		return NEVER;
	return clock_now_ns() + (session->settings->checkpoint_ns ?: CHECKPOINT_PERIOD_NS);
}

static void save_what_is_due(struct session *session, struct schedule *schedule)
{
	if (schedule->wants_snapshot)
		schedule->wants_snapshot =
			!trace_snapshot(session->trace, profile_target_snapshot, &session->target);
	else if (clock_now_ns() >= schedule->checkpoint_ns &&
		 trace_snapshot(session->trace, profile_target_checkpoint, &session->target))
		schedule->checkpoint_ns = next_checkpoint_ns(session);
}

static void mind_daemons(const struct session *session, struct schedule *schedule)
{
	if (!schedule->knows_of_daemons && trace_awaits_daemons(session->trace)) {
		schedule->knows_of_daemons = true;
		schedule->daemon_notice_ns = clock_now_ns() + DAEMON_NOTICE_NS;
		if (schedule->is_asked_to_end)
			schedule->give_up_ns =
				MIN(schedule->give_up_ns, schedule->daemon_notice_ns);
	}
	if (clock_now_ns() >= schedule->daemon_notice_ns && !schedule->is_asked_to_end) {
		schedule->daemon_notice_ns = NEVER;
		log_notice("%s has ended; waiting for the processes that it left running "
			   "(Ctrl-C reports now)",
			   session->command->argv[0]);
	}
}

/* A further signal ends the search. */
static void search_for_leaks(struct session *session)
{
	struct schedule schedule = { .checkpoint_ns = NEVER,
				     .give_up_ns = NEVER,
				     .stop_request_ns = NEVER };
	const uint64_t start_ns = clock_now_ns();

	trace_start_leak_search(session->trace);
	while (schedule.give_up_ns && trace_advance(session->trace, TURN_NS, session->signals)) {
		take_signals(session, &schedule);
		/* One Ctrl-C may reach heaptap twice, through its process group and its parent. */
		if (clock_now_ns() - start_ns < SAME_REQUEST_NS)
			schedule.give_up_ns = NEVER;
		log_progress("searching for lost blocks", clock_now_ns() - start_ns,
			     LEAK_SEARCH_NS);
	}
	log_progress_end();
}

static struct profile *follow(struct session *session)
{
	const struct session_display *display = session->display;
	const uint64_t turn_ns = MIN(TURN_NS, session->settings->trace.interval_ns);
	struct schedule schedule = {
		.checkpoint_ns = next_checkpoint_ns(session),
		.give_up_ns = NEVER,
		.daemon_notice_ns = NEVER,
		.stop_request_ns = NEVER,
	};
	bool has_room = true;

	while (has_room && clock_now_ns() < schedule.give_up_ns &&
	       trace_advance(session->trace, turn_ns,
			     display ? display->input_fd : session->signals)) {
		take_signals(session, &schedule);
		save_what_is_due(session, &schedule);
		mind_daemons(session, &schedule);
		if (session->logd)
			logd_send_news(session->logd, trace_peek(session->trace));
		if (display && !display->turn(display->context, session->trace))
			break;
		has_room = !address_limit_is_near(0);
	}
	leave_display(session);
	/* A command that still runs here has been told twice to end, and the user is waiting. */
	if (has_room && !command_is_running(session))
		search_for_leaks(session);

	struct profile *profile = trace_finish(g_steal_pointer(&session->trace));

	if (!has_room) {
		profile->losses[LOSS_NOT_FOLLOWED]++;
		notice_add(profile, NOTICE_OUT_OF_MEMORY, "", 0);
	}
	if (session->logd)
		profile->losses[LOSS_EVENT_LOG] = logd_send_news(session->logd, profile);
	return profile;
}

/* A report of zeros would look like a program that does not allocate. */
static struct error *check_any_traced(const struct session *session, const struct profile *profile)
{
	const struct process *process = NULL;

	for (guint i = profile->processes->len; i--;) {
		process = profile->processes->pdata[i];
		if (!process->untraced_reason)
			return NULL;
	}
	if (session->command)
		TRY(command_exec_error(session->command));
	if (!process)
		return error_new("the command ended before it could be traced");
	return error_hint(
		error_new("%s was not traced: %s", process->name, process->untraced_reason),
		profile->engine == ENGINE_PRELOAD
			? "try --engine bpf, as root"
			: "heaptap needs a 64-bit program that has symbols for malloc and "
			  "free, or takes them from a library");
}

/* A signal during start-up is not a failure. */
static bool was_killed_before_start(const struct session *session, const struct profile *profile)
{
	return !profile->processes->len && session->command && session->command->has_ended &&
	       WIFSIGNALED(session->command->wait_status);
}

/* The report would scroll the message out of sight, so a display stays until it is closed. */
static void keep_on_display(struct session *session, const struct profile *profile,
			    const char *message)
{
	const struct session_display *display = session->display;
	const uint64_t duration_ns = session->settings->trace.duration_ns;
	const uint64_t left_ns = duration_ns - MIN(duration_ns, profile->duration_ns);
	struct schedule schedule = { .give_up_ns = duration_ns ? clock_now_ns() + left_ns : NEVER };

	while (clock_now_ns() < schedule.give_up_ns &&
	       display->show_end(display->context, profile, message)) {
		poll(&(struct pollfd){ .fd = display->input_fd, .events = POLLIN }, 1,
		     TURN_NS / NS_PER_MS);
		take_signals(session, &schedule);
	}
	leave_display(session);
}

struct error *session_complete(struct session *session, FILE *report)
{
	AUTO(profile) *profile = follow(session);

	if (was_killed_before_start(session, profile)) {
		log_notice("%s was killed before it started, so there is no profile",
			   session->command->argv[0]);
		return NULL;
	}
	TRY(check_any_traced(session, profile));

	struct error *error = profile_target_save(&session->target, profile);
	const struct output *stream = session->target.stream;
	g_autofree char *overhead_stop = describe_overhead_stop(profile);

	if (overhead_stop && session->display)
		keep_on_display(session, profile, overhead_stop);
	/* Even --quiet must not hide that the trace was cut short. */
	if (overhead_stop)
		log_error("%s", overhead_stop);
	if (session->settings->quiet || (stream && output_shares_file(stream, report)))
		return error;
	/* Only a signal from now on ends a download. The profile is safe already. */
	while (signals_next())
		;
	if (!command_is_running(session))
		late_names_from_system(profile, session->signals);
	text_report_after_trace(profile, error || stream ? NULL : session->target.path, report);
	return error;
}
