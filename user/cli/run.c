#include <sys/wait.h>

#include "base/log.h"
#include "cli/session.h"

enum {
	STATUS_SIGNAL_BASE = 128
};

static struct session_settings settings = { .trace = TRACE_SETTINGS_DEFAULT };

static const struct option_spec run_options[] = {
	{ "engine", 0, OPTION_CHOICE, offsetof(struct trace_settings, engine), "bpf|preload",
	  .help = "How to count (default: bpf if we may use it)" },
	{ 0 },
};

/* The trace was interrupted, and the command did not end for that. */
static int status_after_interruption(struct started_command *command, struct caught_signal signal)
{
	/* It may be using the terminal, so the shell must not get that back yet. */
	command_reap(command, signal.from_terminal);
	if (!command->has_ended)
		log_notice("%s (pid %d) runs on, untraced", command->argv[0], command->pid);
	return STATUS_SIGNAL_BASE + signal.number;
}

static struct error *trace_command(struct session *session, int *status)
{
	struct started_command *command = session->command;

	TRY(session_open(session, &settings, command->argv[0], command->pid));
	TRY(trace_run(&settings.trace, command, &session->trace));

	struct error *error = session_complete(session, stderr);

	if (!command->has_ended)
		*status = status_after_interruption(command, session->interruption);
	if (command->has_ended)
		*status = WIFSIGNALED(command->wait_status)
				  ? STATUS_SIGNAL_BASE + WTERMSIG(command->wait_status)
				  : WEXITSTATUS(command->wait_status);
	if (error && !failed(command_exec_error(command)))
		*status = STATUS_HEAPTAP_FAILED;
	return error;
}

static struct error *run(char **operands, int *status)
{
	struct started_command command;
	struct session session = { .command = &command };

	TRY(command_start(operands, &command));

	struct error *error = trace_command(&session, status);

	session_close(&session);
	command_close(&command);
	return error;
}

COMMAND(.name = "run", .rank = 10, .operands = "-- CMD...",
	.summary = "Trace a command from its first allocation",
	.description = "Traces CMD and its descendants until the last has ended or you press "
		       "Ctrl-C, saves\n"
		       "the profile, and reports on stderr. SIGUSR1 saves a snapshot meanwhile.\n"
		       "Exits as CMD did; with 125 if heaptap fails, 126 or 127 if CMD cannot be "
		       "run or found.\n",
	.examples = "heaptap run -- jq . big.json\n"
		    "heaptap run -o build.heap -- make -j8\n"
		    "heaptap run --engine preload --sample 512K -- ./server\n",
	.min_operands = 1, .max_operands = ANY_NUMBER, .options_end_at_operand = true,
	.usage_status = STATUS_HEAPTAP_FAILED, .failure_status = STATUS_HEAPTAP_FAILED,
	.groups = { { session_options, 0 },
		    { run_options, offsetof(struct session_settings, trace) },
		    { trace_options, offsetof(struct session_settings, trace) } },
	.settings = &settings, .run = run);
