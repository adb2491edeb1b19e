/* The order of a process's sections, and which of them a short report has room for. */
#include "report/findings/footprint.h"
#include "report/text/sections.h"

#define SHORT_ROWS 3

/* What a section is about. A short report starts with those that its findings are about. */
enum topic {
	ALWAYS = 1 << 0,
	HEAP = 1 << 1,
	PEAK = 1 << 2,
	CHURN = 1 << 3,
	MAPPINGS = 1 << 4,
	RSS = 1 << 5,
	IF_ROOM = 1 << 6,
	ON_REQUEST = 1 << 7,
	OVER_TIME = 1 << 8,
};

static const struct section {
	void (*print)(const struct printer *printer, const struct view_process *shown);
	unsigned topics;
	enum finding_role role; /* of the findings to print, if there is no function */
} sections[] = {
	{ .role = ROLE_DETAIL, .topics = ALWAYS },
	{ print_timeline, .topics = OVER_TIME },
	{ print_lost, .topics = ALWAYS },
	{ print_live, .topics = HEAP | IF_ROOM },
	{ print_peak, .topics = PEAK },
	{ print_churn, .topics = CHURN },
	{ print_sizes, .topics = ON_REQUEST },
	{ print_threads, .topics = ON_REQUEST },
	{ print_regions, .topics = ALWAYS },
	{ print_lock_waits, .topics = IF_ROOM },
	{ print_mappings, .topics = MAPPINGS | IF_ROOM },
	{ print_rss, .topics = RSS | IF_ROOM },
	{ print_large_mappings, .topics = RSS },
	{ print_descriptors, .topics = ALWAYS },
	{ print_limit, .topics = ALWAYS },
	{ .role = ROLE_MEMORY, .topics = RSS },
	{ print_given_back, .topics = ON_REQUEST },
	{ print_pinning, .topics = RSS | IF_ROOM },
};

static bool has_growing_mappings(const struct process *process)
{
	FOR_EACH(const struct map_site, site, process->map_sites)
		if (site->trend == TREND_GROWING)
			return true;
	return false;
}

static unsigned topics_of(const struct view_process *shown, const GArray *findings)
{
	const struct process *process = shown->process;
	const bool maps = has_growing_mappings(process) || process_footprint_leaks(process);
	const bool heap_grows = view_process_grows(shown) && !maps;
	unsigned topics = ALWAYS | (maps ? MAPPINGS : 0) | (heap_grows ? 0 : RSS);

	if (figure_or_zero(process->growth.rss_bytes_per_minute) && !heap_grows)
		topics |= MAPPINGS;
	FOR_EACH(const struct finding, finding, findings)
		if (finding->site && finding->role <= ROLE_DETAIL)
			topics |= finding->metric == METRIC_BYTES_AT_PEAK ? PEAK
				  : finding->metric == METRIC_TEMPORARY	  ? CHURN
									  : HEAP;
	return topics;
}

static void print_section(const struct printer *printer, const struct section *section,
			  const struct view_process *shown, const GArray *findings)
{
	if (section->print)
		section->print(printer, shown);
	else
		print_paragraph(printer, findings, section->role);
}

/* With as many rows as fit; NULL if not even one does. */
static char *fit_section(const struct printer *printer, const struct section *section,
			 const struct view_process *shown, const GArray *findings, unsigned *room)
{
	for (unsigned rows = SHORT_ROWS; rows; rows--) {
		struct draft draft;

		draft_begin(&draft, printer);
		draft.printer.rows = rows;
		print_section(&draft.printer, section, shown, findings);

		const unsigned lines = draft_end(&draft);

		if (lines <= *room) {
			*room -= lines;
			return draft.text;
		}
		free(draft.text);
	}
	return NULL;
}

void print_sections(const struct printer *printer, const struct view_process *shown,
		    const GArray *findings, unsigned max_lines)
{
	const unsigned topics = topics_of(shown, findings);
	const unsigned passes[] = { ALWAYS, topics & ~RSS, OVER_TIME, topics, IF_ROOM };
	char *texts[G_N_ELEMENTS(sections)] = { 0 };

	if (max_lines == ANY_LENGTH) {
		for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
			print_section(printer, &sections[i], shown, findings);
		return;
	}
	for (size_t pass = 0; pass < G_N_ELEMENTS(passes); pass++)
		for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
			if (!texts[i] && sections[i].topics & passes[pass])
				texts[i] = fit_section(printer, &sections[i], shown, findings,
						       &max_lines);
	for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
		fputs(texts[i] ?: "", printer->out);
		free(texts[i]);
	}
}
