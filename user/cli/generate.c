#include "cli/command.h"
#include "cli/manual.h"

static struct error *run(char **operands, int *status G_GNUC_UNUSED)
{
	if (g_str_equal(operands[0], "man"))
		manual_write_man_page(stdout);
	else if (g_str_equal(operands[0], "bash-completion"))
		manual_write_bash_completion(stdout);
	else
		return error_usage("'%s' is neither man nor bash-completion", operands[0]);
	return NULL;
}

COMMAND(.name = "generate", .rank = 1000, .operands = "man|bash-completion",
	.summary = "Print the man page, or completion for bash",
	.description =
		"Prints the man page, or completion for bash. Both are installed with heaptap; "
		"this is for a binary that was copied on its own.",
	.examples = "heaptap generate man | man -l -\n"
		    "source <(heaptap generate bash-completion)\n",
	.min_operands = 1, .max_operands = 1, .run = run);
