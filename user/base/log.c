#include "base/log.h"

#include <bpf/libbpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define PROGRESS_PERIOD_NS (250 * NS_PER_MS)

static bool is_quiet;
static uint64_t next_progress_ns;
static bool progress_shown;

static void put_line(char *text)
{
	g_autofree char *printable = text_printable(text);

	log_progress_end();
	fprintf(stderr, "heaptap: %s\n", printable);
	g_free(text);
}

void log_error(const char *format, ...)
{
	put_line(FORMAT_ARGUMENTS(format));
}

void log_notice(const char *format, ...)
{
	if (!is_quiet)
		put_line(FORMAT_ARGUMENTS(format));
}

void log_debug(const char *format, ...)
{
	if (getenv("HEAPTAP_DEBUG"))
		put_line(FORMAT_ARGUMENTS(format));
}

void log_set_quiet(bool quiet)
{
	is_quiet = quiet;
}

void log_progress(const char *work, guint64 done, guint64 total)
{
	const uint64_t now_ns = clock_now_ns();

	if (now_ns < next_progress_ns)
		return;
	if (next_progress_ns && total && !is_quiet && isatty(STDERR_FILENO)) {
		fprintf(stderr, "\rheaptap: %s: %.0f%%\033[K", work, 100.0 * done / total);
		progress_shown = true;
	}
	next_progress_ns = now_ns + PROGRESS_PERIOD_NS;
}

void log_progress_end(void)
{
	if (progress_shown)
		fputs("\r\033[K", stderr);
	progress_shown = false;
	next_progress_ns = 0;
}

static int print_libbpf_message(enum libbpf_print_level level, const char *format, va_list values)
{
	return level == LIBBPF_WARN && getenv("HEAPTAP_DEBUG") ? vfprintf(stderr, format, values)
							       : 0;
}

void log_libbpf_if_debugging(void)
{
	libbpf_set_print(print_libbpf_message);
}
