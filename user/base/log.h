/* One line on stderr, after "heaptap: ". The text is made printable first. */
#pragma once

#include <glib.h>
#include <stdbool.h>

void log_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Silent after log_set_quiet(true). */
void log_notice(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* Silent unless HEAPTAP_DEBUG is set. */
void log_debug(const char *format, ...) G_GNUC_PRINTF(1, 2);

void log_set_quiet(bool quiet);
/* Silences libbpf, but for its warnings under HEAPTAP_DEBUG. */
void log_libbpf_if_debugging(void);

/* Shows how far long work has come: only on a terminal, and only once it has taken a while. */
void log_progress(const char *work, guint64 done, guint64 total);
void log_progress_end(void);
