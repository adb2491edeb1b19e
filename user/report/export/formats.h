/* The formats that programs read. The stream's owner finds write errors when it commits. */
#pragma once

#include "report/export/json_writer.h"
#include "report/view/view.h"

/* Described in docs/json.md. */
void json_report_write(const struct view *view, FILE *out);
/* Writes into the open object all of a process's keys but the lists that have stacks. */
void json_process_figures(struct json_writer *json, const struct process *process);
/* profile.proto, compressed with gzip. */
void pprof_write(const struct view *view, FILE *out);
/* For a profile whose sites hold the sums of several traces, as of its end. */
void pprof_write_cumulative(const struct view *view, FILE *out);
/* One line for each stack, as flamegraph.pl and speedscope read it. */
void folded_write(const struct view *view, FILE *out);
/* The two histogram lines of an Android runtime's dump. */
void art_write(const struct view *view, FILE *out);
/* Records of Android's event log, as `logcat -B` writes them. */
void eventlog_write(const struct view *view, FILE *out);
