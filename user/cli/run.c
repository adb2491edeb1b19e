#include <sys/wait.h>

#include "base/address_limit.h"
#include "base/log.h"
#include "cli/session.h"
#include "target/signal_relay.h"

enum {
	STATUS_SIGNAL_BASE = 128
};

/* The pid of a command that is running already; see start_afresh(). */
#define AWAIT_VARIABLE "HEAPTAP_AWAITED_PID"

static char await_setting[64];
static struct session_settings settings = { .trace = TRACE_SETTINGS_DEFAULT };

static const struct option_spec run_options[] = {
	{ "engine", 0, OPTION_CHOICE, offsetof(struct trace_settings, engine), "bpf|preload",
	  .help = "How to count (default: bpf if we may use it)" },
	{ 0 },
};

/* heaptap's parent would take heaptap's exit for the command's, and a container would stop. */
static int await_status(struct started_command *command)
{
	signal(SIGTSTP, SIG_DFL);
	command_reap(command, false);
	if (!command->has_ended)
		log_notice("%s (pid %d) runs on, untraced; waiting for it to end", command->argv[0],
			   command->pid);
	command_reap(command, true);
	return WIFSIGNALED(command->wait_status)
		       ? STATUS_SIGNAL_BASE + WTERMSIG(command->wait_status)
		       : WEXITSTATUS(command->wait_status);
}

/* Out of memory, only an exec releases the targets and keeps heaptap the command's parent. */
static void start_afresh(void)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, NULL);
	execle("/proc/self/exe", "heaptap", "run", "--", "the command", NULL,
	       (char *[]){ await_setting, NULL });
	_exit(STATUS_HEAPTAP_FAILED);
}

static int await_after_failure(char **argv, pid_t pid)
{
	relay_start(pid);
	signals_catch(true);
	await_status(&(struct started_command){ .argv = argv, .pid = pid });
	relay_stop();
	return STATUS_HEAPTAP_FAILED;
}

static struct error *trace_command(struct session *session, int *status)
{
	struct started_command *command = session->command;

	TRY(session_open(session, &settings, command->argv[0], command->pid));
	TRY(trace_run(&settings.trace, command, &session->trace));

	struct error *error = session_complete(session, stderr);

	*status = await_status(command);
	if (error && !failed(command_exec_error(command)))
		*status = STATUS_HEAPTAP_FAILED;
	return error;
}

static struct error *run(char **operands, int *status)
{
	const char *awaited = getenv(AWAIT_VARIABLE);
	struct started_command command;
	struct session session = { .command = &command };

	if (awaited) {
		*status = await_after_failure(operands, strtol(awaited, NULL, 10));
		return NULL;
	}
	TRY(command_start(operands, &command));
	g_snprintf(await_setting, sizeof(await_setting), AWAIT_VARIABLE "=%d", command.pid);
	address_limit_on_failure(start_afresh);
	relay_start(command.pid);

	struct error *error = trace_command(&session, status);

	session_close(&session);
	relay_stop();
	command_close(&command);
	return error;
}

COMMAND(.name = "run", .question = QUESTION_PROGRAM, .rank = 1, .operands = "-- CMD...",
	.summary = "Trace a command from its first allocation",
	.description =
		"Traces CMD and its descendants until the last has ended, saves the profile, "
		"and\n"
		"reports on stderr. SIGUSR1 saves a snapshot meanwhile; other signals go to "
		"CMD.\n"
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
