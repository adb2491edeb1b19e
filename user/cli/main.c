#include <errno.h>

#include "base/address_limit.h"
#include "cli/command.h"

enum {
	STATUS_FAILURE = 1,
	STATUS_USAGE = 2
};

static const struct command *find_command(const char *name)
{
	g_autoptr(GPtrArray) commands = commands_list();

	for (guint i = 0; i < commands->len; i++) {
		const struct command *command = commands->pdata[i];

		if (g_str_equal(command->name, name))
			return command;
	}
	return NULL;
}

static struct error *flush_output(void)
{
	if (fflush(stdout) || ferror(stdout))
		return error_errno(errno, "cannot write to standard output");
	return NULL;
}

static int conclude(struct error *error, int status)
{
	if (!error)
		return 0;
	error_print(error);
	error_free(error);
	return status;
}

static int run_command(const struct command *command, int argc, char **argv)
{
	char **operands;
	int status = 0;
	struct error *error = options_parse(command, argc, argv, &operands);

	if (!error && !operands)
		help_print_command(command, stdout);
	else if (!error)
		error = command->run(operands, &status);
	if (!error)
		error = flush_output();
	if (!error)
		return status;

	if (!error->is_usage)
		return conclude(error, status ?: command->failure_status ?: STATUS_FAILURE);
	if (!error->hint)
		error_hint(error, "see 'heaptap %s --help'", command->name);
	return conclude(error, command->usage_status ?: STATUS_USAGE);
}

int main(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "";
	const struct command *command = find_command(word);

	address_limit_start();
	if (command)
		return run_command(command, argc - 1, argv + 1);
	if (g_str_equal(word, "--version") || g_str_equal(word, "-V")) {
		puts("heaptap " HEAPTAP_VERSION);
	} else if (g_strv_contains((const char *[]){ "--help", "-h", "help", NULL }, word)) {
		command = argc > 2 ? find_command(argv[2]) : NULL;
		if (command)
			help_print_command(command, stdout);
		else
			help_print_overview(stdout);
	} else {
		struct error *error = argc > 1 ? error_usage("'%s' is not a command", word)
					       : error_usage("a command is needed");

		return conclude(error_hint(error, "'heaptap --help' lists them"), STATUS_USAGE);
	}
	return conclude(flush_output(), STATUS_FAILURE);
}
