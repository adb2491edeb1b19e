#include "top/top.h"

#include "cli/session.h"
#include "target/process.h"

static struct session_settings settings = { .trace = TRACE_SETTINGS_DEFAULT };

static struct error *show_target(struct session *session, const char *target)
{
	struct process_status status;
	pid_t pid;

	TRY(process_find(target, &pid));
	TRY(process_read_status(pid, &status));
	/* Signals are caught first, since curses takes over every signal that has no handler. */
	TRY(session_open(session, &settings, status.name, pid));

	g_autofree char *title = g_strdup_printf("%s (pid %d)", status.name, pid);
	AUTO(top) *top = NULL;

	TRY(top_open(title, &top));
	TRY(trace_attach(&settings.trace, pid, &session->trace));
	session->display = &(const struct session_display){ STDIN_FILENO, top_turn, top_leave,
							    top_show_end, top };
	return session_complete(session, stdout);
}

static struct error *run_top(char **operands, int *status G_GNUC_UNUSED)
{
	struct session session = { 0 };
	struct error *error = show_target(&session, operands[0]);

	session_close(&session);
	return error;
}

COMMAND(.name = "top", .question = QUESTION_GROWTH, .rank = 2, .operands = "TARGET",
	.summary = "Watch a running process's heap, live",
	.description =
		"Traces as attach does, and shows rates, the live heap beside RSS, block sizes "
		"and the top sites, each second. Left and Right sort, Up and Down select, Enter "
		"opens a stack, p pauses, s saves a snapshot, and q saves and reports.",
	.examples = "heaptap top redis-server\n"
		    "heaptap top 4242 --sample 64K\n",
	.min_operands = 1, .max_operands = 1,
	.groups = { { session_options, 0 },
		    { duration_options, offsetof(struct session_settings, trace) },
		    { trace_options, offsetof(struct session_settings, trace) },
		    { overhead_options, offsetof(struct session_settings, trace) } },
	.settings = &settings, .run = run_top);
