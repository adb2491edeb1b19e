#include "base/log.h"
#include "base/units.h"
#include "cli/session.h"
#include "target/process.h"

static struct session_settings settings = { .trace = TRACE_SETTINGS_DEFAULT };

/* Scripts wait for this line, so --quiet does not drop it. */
static void announce(const struct process_status *target, const struct trace *trace)
{
	const guint others = trace_peek(trace)->processes->len - 1;
	const uint64_t duration_ns = settings.trace.duration_ns;
	g_autofree char *company =
		g_strdup_printf(" and %u descendant%s", others, others > 1 ? "s" : "");

	log_error("tracing %s (pid %d)%s %s%s", target->name, target->pid, others ? company : "",
		  duration_ns ? "for " : "until Ctrl-C",
		  duration_ns ? format_duration(duration_ns).text : "");
}

static struct error *trace_target(struct session *session, const char *target)
{
	struct process_status status;
	pid_t pid;

	TRY(process_find(target, &pid));
	TRY(process_read_status(pid, &status));
	TRY(session_open(session, &settings, status.name, pid));
	TRY(trace_attach(&settings.trace, pid, &session->trace));
	announce(&status, session->trace);
	return session_complete(session, stdout);
}

static struct error *attach(char **operands, int *status G_GNUC_UNUSED)
{
	struct session session = { 0 };
	struct error *error = trace_target(&session, operands[0]);

	session_close(&session);
	return error;
}

COMMAND(.name = "attach", .question = QUESTION_GROWTH, .rank = 1, .operands = "TARGET",
	.summary = "Trace a process that is running already",
	.description =
		"Traces TARGET and its descendants, without stopping them. TARGET is a pid, a "
		"process name,\n"
		"a systemd unit, a container's id or a cgroup.\n"
		"Ends after --duration, at Ctrl-C, when they exit, or at the overhead "
		"limit; then saves\n"
		"the profile and reports on stdout. SIGUSR1 saves a snapshot meanwhile.\n",
	.examples = "heaptap attach redis-server --duration 30s\n"
		    "heaptap attach 4242 --max-overhead 5\n",
	.min_operands = 1, .max_operands = 1,
	.groups = { { session_options, 0 },
		    { duration_options, offsetof(struct session_settings, trace) },
		    { trace_options, offsetof(struct session_settings, trace) },
		    { overhead_options, offsetof(struct session_settings, trace) } },
	.settings = &settings, .run = attach);
