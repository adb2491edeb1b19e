#include "report/view/suppressions.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "base/units.h"

#define MAX_FILE_BYTES MIB
#define NO_BREAK_SPACE "\xc2\xa0"

/* A rule matches anywhere in a name, unless ^ or $ ties it to an end. Only * is a wildcard. */
struct rule {
	char **parts; /* between the stars */
	bool at_start;
	bool at_end;
};

static struct rule *rule_new(const char *text)
{
	struct rule rule = { .at_start = g_str_has_prefix(text, "^"),
			     .at_end = g_str_has_suffix(text, "$") };
	g_autofree char *inner =
		g_strndup(text + rule.at_start, strlen(text) - rule.at_start - rule.at_end);

	rule.parts = g_strsplit(inner, "*", -1);
	return g_memdup2(&rule, sizeof(rule));
}

static void rule_free(void *rule)
{
	g_strfreev(((struct rule *)rule)->parts);
	g_free(rule);
}

static bool rule_matches(const struct rule *rule, const char *rest)
{
	for (char **part = rule->parts; *part; part++) {
		const bool starts = rule->at_start && part == rule->parts;
		const char *found = strstr(rest, *part);

		if (!found || (starts && found != rest))
			return false;
		if (rule->at_end && !part[1])
			return starts ? g_str_equal(rest, *part) : g_str_has_suffix(rest, *part);
		rest = found + strlen(*part);
	}
	return !(rule->at_start && rule->at_end && *rest);
}

GPtrArray *suppressions_new(void)
{
	return g_ptr_array_new_with_free_func(rule_free);
}

bool suppressions_match(const GPtrArray *rules, const char *name)
{
	for (guint i = 0; i < rules->len; i++)
		if (rule_matches(rules->pdata[i], name))
			return true;
	return false;
}

static void cut_comment(char *line)
{
	/* A # within a word belongs to the name, as in {lambda()#1}. */
	char *at = strchr(line, '#');

	while (at && at > line && !g_ascii_isspace(at[-1]))
		at = strchr(at + 1, '#');
	if (at)
		*at = '\0';
}

static struct error *parse_line(char *line, GPtrArray *rules)
{
	cut_comment(line);
	if (!*g_strstrip(line))
		return NULL;

	g_auto(GStrv) parts = g_strsplit(line, ":", 2);

	if (!parts[1] || g_ascii_strcasecmp(g_strchomp(parts[0]), "leak") != 0 ||
	    !*g_strchug(parts[1]))
		return error_hint(error_new("'%.60s' is not a suppression", line),
				  *line == '{'
					  ? "Valgrind's format is not read: write leak:NAME"
					  : "write leak:NAME, for a function, file or library");
	if (!g_utf8_validate(line, -1, NULL))
		return error_hint(error_new("'%.60s' is not UTF-8", line),
				  "save the file as UTF-8");
	g_ptr_array_add(rules, rule_new(parts[1]));
	return NULL;
}

static struct error *read_text(const char *path, GString *text)
{
	AUTO_FCLOSE FILE *stream = fopen(path, "re");

	g_string_set_size(text, MAX_FILE_BYTES + 1);
	g_string_set_size(text, stream ? fread(text->str, 1, text->len, stream) : 0);
	if (!stream || ferror(stream))
		return error_errno(errno, "cannot read the suppressions in %s", path);
	if (text->len > MAX_FILE_BYTES)
		return error_new("%s is over the limit of %s for suppressions", path,
				 format_size(MAX_FILE_BYTES).text);
	if (strlen(text->str) < text->len)
		return error_hint(error_new("%s is UTF-16, or not text at all", path),
				  "save the suppressions as UTF-8");
	return NULL;
}

struct error *suppressions_load(const char *path, GPtrArray *rules)
{
	g_autoptr(GString) text = g_string_new(NULL);

	TRY(read_text(path, text));
	g_string_replace(text, BYTE_ORDER_MARK, "", 0);
	g_string_replace(text, NO_BREAK_SPACE, " ", 0);
	g_string_replace(text, "\r\n", "\n", 0);

	g_auto(GStrv) lines = g_strsplit_set(text->str, "\r\n", -1);

	for (size_t i = 0; lines[i]; i++)
		TRY(error_prefix(parse_line(lines[i], rules), "%s, line %zu", path, i + 1));
	return NULL;
}
