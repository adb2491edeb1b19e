#include "report/view/filters.h"

#include <regex.h>

#include "report/view/suppressions.h"

/*
 * People type a name as they saw it, a shell wildcard or a regular expression, and a C++ name is
 * full of the characters that would tell these apart. So a pattern is tried as each.
 */
struct pattern {
	GPatternSpec *wildcard;
	bool has_regex;
	regex_t regex;
};

struct filters {
	GPtrArray *focus;	/* struct pattern */
	GPtrArray *skip_frames; /* struct pattern */
	GPtrArray *suppressions;
};

static struct pattern *pattern_new(const char *text, bool matches_whole)
{
	struct pattern *pattern = g_new0(struct pattern, 1);
	g_autofree char *wildcard = g_strdup_printf(matches_whole ? "%s" : "*%s*", text);
	g_autofree char *regex = g_strdup_printf(matches_whole ? "^(%s)$" : "%s", text);
	/* As a regular expression, pool_* would match "spool". */
	const bool looks_like_regex =
		strpbrk(text, "|^$[\\") || strstr(text, ".*") || strstr(text, ".+");

	pattern->wildcard = g_pattern_spec_new(wildcard);
	pattern->has_regex =
		looks_like_regex && !regcomp(&pattern->regex, regex, REG_EXTENDED | REG_NOSUB);
	return pattern;
}

static void pattern_free(void *element)
{
	struct pattern *pattern = element;

	g_pattern_spec_free(pattern->wildcard);
	if (pattern->has_regex)
		regfree(&pattern->regex);
	g_free(pattern);
}

static GPtrArray *compile(const GPtrArray *texts, bool matches_whole)
{
	GPtrArray *patterns = g_ptr_array_new_with_free_func(pattern_free);

	for (guint i = 0; texts && i < texts->len; i++)
		g_ptr_array_add(patterns, pattern_new(texts->pdata[i], matches_whole));
	return patterns;
}

static bool any_matches(const GPtrArray *patterns, const char *text)
{
	for (guint i = 0; i < patterns->len; i++) {
		const struct pattern *pattern = patterns->pdata[i];

		if (g_pattern_spec_match_string(pattern->wildcard, text) ||
		    (pattern->has_regex && !regexec(&pattern->regex, text, 0, NULL, 0)))
			return true;
	}
	return false;
}

struct error *filters_new(const GPtrArray *focus, const GPtrArray *skip_frames,
			  const GPtrArray *suppression_paths, struct filters **out)
{
	AUTO(filters) *filters = g_new(struct filters, 1);

	filters->focus = compile(focus, false);
	/* Skipping xmalloc must not skip test_xmalloc, which may be its caller. */
	filters->skip_frames = compile(skip_frames, true);
	filters->suppressions = suppressions_new();
	for (guint i = 0; suppression_paths && i < suppression_paths->len; i++)
		TRY(suppressions_load(suppression_paths->pdata[i], filters->suppressions));
	*out = g_steal_pointer(&filters);
	return NULL;
}

void filters_free(struct filters *filters)
{
	if (!filters)
		return;
	g_ptr_array_unref(filters->focus);
	g_ptr_array_unref(filters->skip_frames);
	g_ptr_array_unref(filters->suppressions);
	g_free(filters);
}

bool filters_have_focus(const struct filters *filters)
{
	return filters->focus->len;
}

bool filters_suppress(const struct filters *filters, const char *name)
{
	return suppressions_match(filters->suppressions, name);
}

unsigned filters_match_path(const struct filters *filters, const char *path)
{
	return (any_matches(filters->focus, path) ? MATCHES_FOCUS : 0) |
	       (filters_suppress(filters, path) ? MATCHES_SUPPRESSION : 0);
}

unsigned filters_match_function(const struct filters *filters, const char *function)
{
	const char *scope_end = g_strrstr(function, "::");
	const bool is_skipped = any_matches(filters->skip_frames, function) ||
				(scope_end && any_matches(filters->skip_frames, scope_end + 2));

	return filters_match_path(filters, function) | (is_skipped ? MATCHES_SKIP : 0);
}
