#include "cli/session.h"

#include <signal.h>

#include "base/clock.h"
#include "base/log.h"
#include "eventlog/logd.h"
#include "report/text.h"

#define TURN_NS (100 * NS_PER_MS)
#define CHECKPOINT_PERIOD_NS (45 * NS_PER_S)
#define SHUTDOWN_PATIENCE_NS (3 * NS_PER_S)
#define DAEMON_NOTICE_NS (300 * NS_PER_MS)
#define FIELD(name) offsetof(struct session_settings, name)

const struct option_spec session_options[] = {
	{ "output", 'o', OPTION_TEXT, FIELD(output), "FILE",
	  .help = "The profile (default: heaptap.NAME.PID.heap)" },
	{ "checkpoint", 0, OPTION_DURATION, FIELD(checkpoint_ns), "TIME",
	  .help = "Save the profile this often while tracing (default: 45s)",
	  .must_be_positive = true },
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
	session->signals = signals_catch();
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

/* A command gets the signal too, and a moment to shut down while we watch. */
static void interrupt(struct session *session, struct schedule *schedule,
		      const struct caught_signal *caught)
{
	const bool is_first = !session->interruption.number;

	session->interruption = *caught;
	if (command_is_running(session) && !caught->from_terminal)
		kill(session->command->pid, caught->number);
	schedule->give_up_ns =
		is_first && command_is_running(session) ? clock_now_ns() + SHUTDOWN_PATIENCE_NS : 0;
}

static void leave_display(const struct session *session)
{
	if (session->display)
		session->display->leave(session->display->context);
}

/* The command's own SIGTSTP passes through us, so we may stop only after it has. */
static void suspend(const struct session *session)
{
	if (command_is_running(session))
		trace_advance(session->trace, TURN_NS, -1);
	leave_display(session);
	kill(getpid(), SIGSTOP);
}

static void take_signals(struct session *session, struct schedule *schedule)
{
	for (struct caught_signal caught; signals_next(&caught);) {
		if (caught.number == SIGUSR1)
			schedule->wants_snapshot = true;
		else if (caught.number == SIGTSTP)
			suspend(session);
		else
			interrupt(session, schedule, &caught);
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
		schedule->give_up_ns =
			session->interruption.number ? schedule->daemon_notice_ns : NEVER;
	}
	if (clock_now_ns() >= schedule->daemon_notice_ns && !session->interruption.number) {
		schedule->daemon_notice_ns = NEVER;
		log_notice("%s has ended; waiting for the processes that it left running "
			   "(Ctrl-C reports now)",
			   session->command->argv[0]);
	}
}

static struct profile *follow(struct session *session)
{
	const struct session_display *display = session->display;
	const uint64_t turn_ns = MIN(TURN_NS, session->settings->trace.interval_ns);
	struct schedule schedule = {
		.checkpoint_ns = next_checkpoint_ns(session),
		.give_up_ns = NEVER,
		.daemon_notice_ns = NEVER,
	};

	while (clock_now_ns() < schedule.give_up_ns &&
	       trace_advance(session->trace, turn_ns,
			     display ? display->input_fd : session->signals)) {
		take_signals(session, &schedule);
		save_what_is_due(session, &schedule);
		mind_daemons(session, &schedule);
		if (session->logd)
			logd_send_news(session->logd, trace_peek(session->trace));
		if (display && !display->turn(display->context, session->trace))
			break;
	}
	leave_display(session);

	struct profile *profile = trace_finish(g_steal_pointer(&session->trace));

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

struct error *session_complete(struct session *session, FILE *report)
{
	AUTO(profile) *profile = follow(session);

	TRY(check_any_traced(session, profile));

	struct error *error = profile_target_save(&session->target, profile);
	const struct output *stream = session->target.stream;

	if (!session->settings->quiet && !(stream && output_shares_file(stream, report)))
		text_report_after_trace(profile, error || stream ? NULL : session->target.path,
					report);
	return error;
}
