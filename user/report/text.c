#include "report/text.h"

#include "base/text.h"

void text_write(const struct view *view, FILE *out)
{
	FOR_EACH(const struct view_process, shown, view->processes) {
		const struct totals *totals = &shown->process->totals;
		g_autofree char *command = text_printable(shown->process->command);

		if (!shown->process->untraced_reason)
			fprintf(out, "%s: %s allocations, peak %s, %s live\n", command,
				format_count(totals->allocations).text,
				format_size(totals->peak_bytes).text,
				format_size(totals->live_bytes).text);
	}
}

void text_report_after_trace(const struct profile *profile, const char *saved_path, FILE *out)
{
	AUTO(view) *view = NULL;

	if (!failed(view_new(profile, NULL, &view)))
		text_write(view, out);
	if (saved_path)
		fprintf(out, "Saved  %s\n", saved_path);
}
