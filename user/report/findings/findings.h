/* What a profile says, in printable sentences that the text report and the page share. */
#pragma once

#include "report/view/phrases.h"
#include "report/view/view.h"

enum finding_kind {
	FINDING_FACT,
	FINDING_ADVICE,	 /* what to try next */
	FINDING_WARNING, /* growth, a crash, or figures that cannot be trusted */
};

/* Where a finding stands in a report, in this order. */
enum finding_role {
	ROLE_VERDICT,
	ROLE_NEXT,   /* what to do about the verdict */
	ROLE_TRUST,  /* the one line on how far to trust it */
	ROLE_DETAIL, /* figures that support it */
	ROLE_EXTRA,  /* details that the short report of an attach leaves out */
	ROLE_MEMORY, /* advice on the parts of the RSS, which stands below them */
	ROLE_NOTE,   /* caveats, for the end */
};

struct finding {
	enum finding_kind kind;
	enum finding_role role;
	char *text;
	uint32_t site;	    /* the number of the site that it is about, or 0 */
	enum metric metric; /* the figure of that site that it speaks of */
};

/* These return a new array of struct finding, which frees their texts. */
GArray *findings_new(void);
/*
 * Whether the counts are exact, what was lost, what tracing cost, and the profile's notices. Unless
 * all sites are shown, missing symbols are mentioned only if a large site lacks them.
 */
GArray *findings_about_trace(const struct view *view, bool shows_all_sites);
/* Growth, lost blocks, the peak, churn and the RSS; within a role, the most important first. */
GArray *findings_about_process(const struct view *view, const struct view_process *shown);

/* Of a scan: who holds the most, what is lost or unsure, and what the answer lacks. */
GArray *findings_about_scan(const struct view_process *shown);

/* Why a process has unsure blocks: "V8 hides its pointers". The caller frees it. */
char *findings_explain_unsure(const struct process *process);

/* What several processes did together; nothing if one of them tells the whole story. */
void findings_add_tree(GArray *findings, const struct view *view);
/* Adds a verdict, and makes its text printable. */
void findings_add(GArray *findings, enum finding_kind kind, uint32_t site, const char *format, ...)
	G_GNUC_PRINTF(4, 5);
/* Adds a next step, unless the findings have it already. */
void findings_add_next(GArray *findings, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Copies those of `from` that have a role from `first` to `last`, and that are news. */
void findings_copy(GArray *findings, const GArray *from, enum finding_role first,
		   enum finding_role last);
/* These two change the finding that was added last. The metric is live bytes unless it is set. */
void findings_set_metric(GArray *findings, enum metric metric);
void findings_set_role(GArray *findings, enum finding_role role);
/* Gives the verdicts from index `first` on another role. */
void findings_demote(GArray *findings, guint first, enum finding_role role);
guint findings_count(const GArray *findings, enum finding_role role);
bool findings_say(const GArray *findings, const char *text);
/* Whether a verdict is a warning. */
bool findings_warn(const GArray *findings);

/* The start of the command line, printable. The caller frees it. */
char *process_short_command(const struct process *process);
/* That the overhead limit ended the trace, and what to try next; or NULL. The caller frees it. */
char *describe_overhead_stop(const struct profile *profile);
/* "jq -n … (pid 4242, glibc, 4 threads) exited 0 after 2m00s". The caller frees it. */
char *process_headline(const struct process *process);
/* "orders (pid 4242, glibc): 1.0 GiB in 14,050,514 blocks". The caller frees it. */
char *scan_headline(const struct process *process);
/* "exited 0", "was killed by SIGSEGV". The caller frees it. */
char *process_ending(const struct process *process);
/* "4 threads" or "900 threads or more", beyond those that are named. */
struct phrase count_of_threads(const struct process *process, guint named, const char *noun);
bool process_crashed(const struct process *process);
/* Whether the RSS changed after the last reading of memory, as when a process dies fast. */
bool process_reading_is_stale(const struct process *process);
/* How long the process had been traced at a time of the trace. */
uint64_t process_age_ns(const struct process *process, uint64_t trace_time_ns);
uint64_t process_duration_ns(const struct process *process);
