#include "report/text/style.h"

#include <glib.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
	MIN_COLUMNS = 60,
	FILE_COLUMNS = 120,
	MAX_COLUMNS = 160,
};

static bool wants_colour(int fd)
{
	const char *refusal = getenv("NO_COLOR");

	return isatty(fd) && !(refusal && *refusal) && g_strcmp0(getenv("TERM"), "dumb") != 0;
}

struct style style_for(FILE *stream)
{
	static const struct style plain = { "", "", "", "", "", "", "", 0, false };
	static const struct style coloured = {
		"\033[1m",  "\033[2m", "\033[31m", "\033[32m", "\033[33m",
		"\033[36m", "\033[0m", 0,	   false,
	};
	const int fd = fileno(stream);
	struct style style = wants_colour(fd) ? coloured : plain;
	struct winsize window;

	style.columns = ioctl(fd, TIOCGWINSZ, &window) || !window.ws_col
				? FILE_COLUMNS
				: CLAMP(window.ws_col, MIN_COLUMNS, MAX_COLUMNS);
	style.is_terminal = isatty(fd);
	return style;
}

void print_wrapped(FILE *out, const char *text, size_t columns, const char *indent)
{
	g_auto(GStrv) words = g_strsplit_set(text, " \n", -1);
	size_t column = 0;

	for (size_t i = 0; words[i]; i++) {
		const size_t length = g_utf8_strlen(words[i], -1);

		if (i && column + 1 + length > columns)
			column = fprintf(out, "\n%s", indent) - 1;
		else if (i)
			column += fprintf(out, " ");
		fputs(words[i], out);
		column += length;
	}
}
