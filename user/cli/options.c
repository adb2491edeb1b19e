#include <getopt.h>

#include "base/each.h"
#include "base/units.h"
#include "cli/command.h"

enum {
	FIRST_LONG_CODE = 256
};

struct bound_option {
	const struct option_spec *spec;
	void *field;
	int code; /* what getopt_long returns for it */
};

static struct error *parse_choice(const char *text, const char *choices, int *position)
{
	g_auto(GStrv) words = g_strsplit(choices, "|", -1);

	for (*position = 0; words[*position]; ++*position)
		if (!g_ascii_strcasecmp(words[*position], text))
			return NULL;
	return error_usage("'%s' is not one of %s", text, choices);
}

static struct error *parse_amount(const struct option_spec *spec, const char *text,
				  uint64_t *amount)
{
	if (spec->type == OPTION_COUNT)
		TRY(parse_count(text, amount));
	else if (spec->type == OPTION_SIZE)
		TRY(parse_size(text, amount));
	else
		TRY(parse_duration(text, amount));
	return spec->must_be_positive && !*amount ? error_usage("it must be more than 0") : NULL;
}

static struct error *store(const struct option_spec *spec, char *text, void *field)
{
	GPtrArray **list = field;

	switch (spec->type) {
	case OPTION_FLAG:
		*(bool *)field = true;
		return NULL;
	case OPTION_TEXT:
		*(const char **)field = text ? text : "";
		return NULL;
	case OPTION_LIST:
		if (!*list)
			*list = g_ptr_array_new();
		g_ptr_array_add(*list, text);
		return NULL;
	case OPTION_CHOICE:
		return parse_choice(text, spec->value_name, field);
	case OPTION_CUSTOM:
		return spec->parse(text, field);
	default:
		return parse_amount(spec, text, field);
	}
}

static GArray *bind_options(const struct command *command)
{
	GArray *bound = g_array_new(FALSE, FALSE, sizeof(struct bound_option));

	for (size_t i = 0; i < MAX_OPTION_GROUPS && command->groups[i].specs; i++) {
		char *base = (char *)command->settings + command->groups[i].offset;

		for (const struct option_spec *spec = command->groups[i].specs; spec->name;
		     spec++) {
			const struct bound_option option = {
				.spec = spec,
				.field = base + spec->offset,
				.code = spec->letter ? spec->letter
						     : FIRST_LONG_CODE + (int)bound->len,
			};

			g_array_append_val(bound, option);
		}
	}
	return bound;
}

static void describe_to_getopt(const GArray *bound, GString *letters, struct option *names)
{
	for (guint i = 0; i < bound->len; i++) {
		const struct bound_option *option = &g_array_index(bound, struct bound_option, i);
		const struct option_spec *spec = option->spec;
		const int argument = spec->type == OPTION_FLAG ? no_argument
				     : spec->value_is_optional ? optional_argument
							       : required_argument;

		names[i] = (struct option){ spec->name, argument, NULL, option->code };
		if (spec->letter)
			g_string_append_printf(letters, "%c%s", spec->letter, argument ? ":" : "");
	}
	names[bound->len] = (struct option){ "help", no_argument, NULL, 'h' };
}

static struct error *apply(const GArray *bound, int code, const char *word)
{
	FOR_EACH(const struct bound_option, option, bound) {
		if (option->code == code)
			return error_prefix(store(option->spec, optarg, option->field), "--%s",
					    option->spec->name);
		if (code == '?' && option->code == optopt)
			return error_usage("--%s takes no value", option->spec->name);
	}
	if (code == ':')
		return error_usage("%s needs a value", word);
	if (optopt && optopt < FIRST_LONG_CODE)
		return error_usage("unknown option -%c", optopt);
	return error_usage("unknown option %s", word);
}

struct error *options_parse(const struct command *command, int argc, char **argv, char ***operands)
{
	g_autoptr(GArray) bound = bind_options(command);
	g_autoptr(GString) letters = g_string_new(command->options_end_at_operand ? "+:h" : ":h");
	g_autofree struct option *names = g_new0(struct option, bound->len + 2);
	int code;

	describe_to_getopt(bound, letters, names);
	*operands = NULL;
	optind = 0;
	while ((code = getopt_long(argc, argv, letters->str, names, NULL)) != -1) {
		if (code == 'h')
			return NULL;
		TRY(apply(bound, code, argv[optind - 1]));
	}
	if (argc - optind < command->min_operands)
		return error_usage("%s needs %s", command->name, command->operands);
	if (command->max_operands != ANY_NUMBER && argc - optind > command->max_operands)
		return error_usage("unexpected argument '%s'",
				   argv[optind + command->max_operands]);
	*operands = argv + optind;
	return NULL;
}
