/* The formats that programs read. The stream's owner finds write errors when it commits. */
#pragma once

#include "report/view.h"

/* Described in docs/json.md. */
void json_report_write(const struct view *view, FILE *out);
/* profile.proto, compressed with gzip. */
void pprof_write(const struct view *view, FILE *out);
/* One line for each stack, as flamegraph.pl and speedscope read it. */
void folded_write(const struct view *view, FILE *out);
/* The two histogram lines of an Android runtime's dump. */
void art_write(const struct view *view, FILE *out);
