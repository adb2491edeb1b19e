/* Names come from a target, so they may hold any bytes. */
#pragma once

#include <glib.h>

/* Windows puts this before the text of a UTF-8 file. */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A new string of valid UTF-8, with control characters spelt out, as in \x1b. */
char *text_printable(const char *text);

/* In a function like printf: its arguments as a new string. */
#define FORMAT_ARGUMENTS(format)                                       \
	({                                                             \
		va_list arguments;                                     \
		va_start(arguments, format);                           \
		char *formatted = g_strdup_vprintf(format, arguments); \
		va_end(arguments);                                     \
		formatted;                                             \
	})

/* The end of a path, after its last slash. */
const char *file_name(const char *path);
