#include "report/view/phrases.h"

#include <stdio.h>

#include "base/text.h"
#include "profile/scan.h"

struct phrase count_of(uint64_t count, const char *noun)
{
	struct phrase phrase;

	snprintf(phrase.text, sizeof(phrase.text), "%s %s%s", format_count(count).text, noun,
		 count == 1		       ? ""
		 : g_str_has_suffix(noun, "s") ? "es"
					       : "s");
	return phrase;
}

struct short_text format_measured_size(struct figure bytes)
{
	return is_measured(bytes) ? format_size(figure_or_zero(bytes))
				  : (struct short_text){ "unknown" };
}

struct short_text format_share(uint64_t part, uint64_t whole)
{
	const double percent = 100.0 * part / MAX(whole, 1);
	struct short_text share = { "<1%" };

	if (!part || percent >= 1)
		snprintf(share.text, sizeof(share.text), "%.0f%%",
			 MIN(percent, part < whole ? 99 : 100));
	return share;
}

char *site_fate_phrase(const struct site *site)
{
	g_autofree char *holder = site->holder ? text_printable(site->holder) : NULL;

	if (figure_or_zero(site->lost_blocks))
		return g_strdup(figure_or_zero(site->lost_blocks) > site->live_blocks / 2
					? "lost"
					: "partly lost");
	if (!is_measured(site->lost_blocks) || !site->live_blocks ||
	    figure_or_zero(site->unsure_blocks) > site->live_blocks / 2)
		return NULL;
	return holder && !g_str_equal(holder, HOLDER_NAME_ANONYMOUS)
		       ? g_strconcat("held by ", holder, NULL)
		       : g_strdup("still held");
}

struct phrase growth_phrase(struct growth growth)
{
	struct phrase phrase;

	if (growth.trend == TREND_GROWING)
		g_snprintf(phrase.text, sizeof(phrase.text), "grows by %s/min",
			   format_measured_size(growth.bytes_per_minute).text);
	else
		g_strlcpy(phrase.text,
			  growth.trend == TREND_LEVEL ? "does not grow"
						      : "cannot tell yet whether it grows",
			  sizeof(phrase.text));
	return phrase;
}
