/* The man page and the shell completion, made from the command tables. */
#include "base/embed.h"
#include "cli/command.h"

EMBED(man_template, "user/cli/manual/heaptap.1.in");
EMBED(bash_template, "user/cli/manual/heaptap.bash.in");

/* Replaces the template's line that holds the mark with what describe() says of each command. */
static void fill(GString *template, const char *mark,
		 void (*describe)(const struct command *command, GString *text))
{
	g_autoptr(GPtrArray) commands = commands_list();
	g_autoptr(GString) text = g_string_new(NULL);

	for (guint i = 0; i < commands->len; i++)
		describe(commands->pdata[i], text);
	g_string_replace(template, mark, text->str, 1);
}

static void for_each_option(const struct command *command, GString *text,
			    void (*describe)(const struct command *command,
					     const struct option_spec *spec, GString *text))
{
	for (size_t i = 0; i < MAX_OPTION_GROUPS && command->groups[i].specs; i++)
		for (const struct option_spec *spec = command->groups[i].specs; spec->name; spec++)
			describe(command, spec, text);
}

/* Appends plain text, so that roff takes none of it for a request or an escape. */
static void append_roff(GString *text, const char *plain)
{
	for (const char *at = plain; *at; at = g_utf8_next_char(at)) {
		const gunichar character = g_utf8_get_char(at);

		if (character == '.' && text->str[text->len - 1] == '\n')
			g_string_append(text, "\\&.");
		else if (character == '-')
			g_string_append(text, "\\-");
		else if (character == '\\')
			g_string_append(text, "\\e");
		else if (character == '\'')
			g_string_append(text, "\\(aq");
		else if (character > 0x7f)
			g_string_append_printf(text, "\\[u%04X]", character);
		else
			g_string_append_c(text, *at);
	}
}

static void append_roff_line(GString *text, const char *before, const char *plain,
			     const char *after)
{
	g_autofree char *trimmed = g_strchomp(g_strdup(plain));

	g_string_append(text, before);
	append_roff(text, trimmed);
	g_string_append(text, after);
}

static void man_usage(const struct command *command, GString *text)
{
	g_string_append_printf(text, "\\fBheaptap %s\\fR %s", command->name,
			       command->groups[0].specs ? "[\\fIoptions\\fR] " : "");
	append_roff_line(text, "\\fI", command->operands, "\\fR\n");
}

static void man_synopsis(const struct command *command, GString *text)
{
	g_string_append(text, ".br\n");
	man_usage(command, text);
}

static void man_option(const struct command *command G_GNUC_UNUSED, const struct option_spec *spec,
		       GString *text)
{
	g_string_append(text, ".TP\n");
	if (spec->letter)
		g_string_append_printf(text, "\\fB\\-%c\\fR, ", spec->letter);
	append_roff_line(text, "\\fB\\-\\-", spec->name, "\\fR");
	if (spec->value_is_optional)
		append_roff_line(text, "[=\\fI", spec->value_name, "\\fR]");
	else if (spec->value_name)
		append_roff_line(text, " \\fI", spec->value_name, "\\fR");
	append_roff_line(text, "\n", spec->help, "\n");
}

static void man_command(const struct command *command, GString *text)
{
	g_string_append_printf(text, ".SS %s\n", command->name);
	man_usage(command, text);
	append_roff_line(text, ".PP\n", command->description, "\n");
	for_each_option(command, text, man_option);
	append_roff_line(text, ".PP\nExamples:\n.RS\n.EX\n", command->examples, "\n.EE\n.RE\n");
}

static void print_man_page(void)
{
	g_autoptr(GString) page = g_string_new(man_template);

	g_string_replace(page, "@VERSION@", HEAPTAP_VERSION, 1);
	fill(page, "@SYNOPSIS@\n", man_synopsis);
	fill(page, "@COMMANDS@\n", man_command);
	fputs(page->str, stdout);
}

static void bash_option(const struct command *command, const struct option_spec *spec,
			GString *text)
{
	g_string_append_printf(text, "  options[%s]+=' --%s'\n", command->name, spec->name);
	if (!spec->value_name || spec->value_is_optional)
		return;

	g_autofree char *value = g_shell_quote(spec->value_name);

	g_string_append_printf(text, "  values['%s --%s']=%s\n", command->name, spec->name, value);
	if (spec->letter)
		g_string_append_printf(text, "  values['%s -%c']=%s\n", command->name, spec->letter,
				       value);
}

static void bash_command(const struct command *command, GString *text)
{
	g_autofree char *operands = g_shell_quote(command->operands);

	g_string_append_printf(text, "  operands[%s]=%s\n", command->name, operands);
	for_each_option(command, text, bash_option);
}

static void print_bash_completion(void)
{
	g_autoptr(GString) script = g_string_new(bash_template);

	fill(script, "# @TABLES@\n", bash_command);
	fputs(script->str, stdout);
}

static struct error *run(char **operands, int *status G_GNUC_UNUSED)
{
	if (g_str_equal(operands[0], "man"))
		print_man_page();
	else if (g_str_equal(operands[0], "bash-completion"))
		print_bash_completion();
	else
		return error_usage("'%s' is neither man nor bash-completion", operands[0]);
	return NULL;
}

COMMAND(.name = "generate", .question = QUESTION_OTHER, .rank = 4,
	.operands = "man|bash-completion", .summary = "Print the man page, or completion for bash",
	.description =
		"Prints the man page, or completion for bash. Both are installed with heaptap; "
		"this is for a binary that was copied on its own.",
	.examples = "heaptap generate man | man -l -\n"
		    "source <(heaptap generate bash-completion)\n",
	.min_operands = 1, .max_operands = 1, .run = run);
