#include "cli/command.h"
#include "report/text/style.h"

enum {
	HELP_COLUMN = 30,
	DESCRIPTION_COLUMNS = 80,
};

extern const struct command *const __start_heaptap_commands[] __attribute__((weak));
extern const struct command *const __stop_heaptap_commands[] __attribute__((weak));

static const char *const questions[] = {
	[QUESTION_SIZE] = "Why is a running process so large?",
	[QUESTION_GROWTH] = "What is growing in it, and which code allocates that?",
	[QUESTION_PROGRAM] = "What does a program allocate from start to end, and does it leak?",
	[QUESTION_PROFILE] = "What else does a saved profile tell?",
	[QUESTION_CHANGE] = "Did a change make it worse?",
	[QUESTION_TROUBLE] = "Why does heaptap not work here?",
	[QUESTION_OTHER] = "Other tools:",
};

static int by_position(gconstpointer left_entry, gconstpointer right_entry)
{
	const struct command *left = *(const struct command *const *)left_entry;
	const struct command *right = *(const struct command *const *)right_entry;

	return (int)left->question - (int)right->question ?: left->rank - right->rank;
}

GPtrArray *commands_list(void)
{
	GPtrArray *commands = g_ptr_array_new();

	for (const struct command *const *entry = __start_heaptap_commands;
	     entry < __stop_heaptap_commands; entry++)
		g_ptr_array_add(commands, (gpointer)*entry);
	g_ptr_array_sort(commands, by_position);
	return commands;
}

void help_print_overview(FILE *out)
{
	g_autoptr(GPtrArray) commands = commands_list();

	fputs("heaptap tells who allocates, what leaks, and why RSS is larger than the heap.\n\n"
	      "Usage: heaptap COMMAND [options]\n",
	      out);
	for (guint i = 0; i < commands->len; i++) {
		const struct command *command = commands->pdata[i];
		const struct command *previous = i ? commands->pdata[i - 1] : NULL;

		if (!previous || previous->question != command->question)
			fprintf(out, "\n%s\n", questions[command->question]);
		fprintf(out, "  %-11s%s\n", command->name, command->summary);
	}
	fputs("\nExamples:\n"
	      "  heaptap explain 4242\n"
	      "  heaptap attach redis-server --duration 30s\n"
	      "  heaptap run -- jq . big.json\n\n"
	      "'heaptap COMMAND --help' tells more; 'heaptap --version' prints the version.\n",
	      out);
}

static void print_option(const struct option_spec *spec, FILE *out)
{
	int width = spec->letter ? fprintf(out, "  -%c, --%s", spec->letter, spec->name)
				 : fprintf(out, "      --%s", spec->name);

	if (spec->value_name)
		width += fprintf(out, spec->value_is_optional ? "[=%s]" : " %s", spec->value_name);
	if (width >= HELP_COLUMN - 1) {
		fputc('\n', out);
		width = 0;
	}
	fprintf(out, "%*s%s\n", HELP_COLUMN - width, "", spec->help);
}

void help_print_command(const struct command *command, FILE *out)
{
	g_auto(GStrv) examples = g_strsplit(command->examples, "\n", -1);
	g_autofree char *description = g_strchomp(g_strdup(command->description));
	const bool has_options = command->groups[0].specs;

	fprintf(out, "Usage: heaptap %s %s%s\n\n", command->name, has_options ? "[options] " : "",
		command->operands);
	print_wrapped(out, description, DESCRIPTION_COLUMNS, "");
	fputs(has_options ? "\n\nOptions:\n" : "\n", out);
	for (size_t i = 0; i < MAX_OPTION_GROUPS && command->groups[i].specs; i++)
		for (const struct option_spec *spec = command->groups[i].specs; spec->name; spec++)
			print_option(spec, out);
	fputs("\nExamples:\n", out);
	for (char **example = examples; *example && **example; example++)
		fprintf(out, "  %s\n", *example);
}
