/* How text may look on the stream that it goes to. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* The escapes are "" unless the stream is a terminal and NO_COLOR allows them. */
struct style {
	const char *bold;
	const char *dim;
	const char *red;
	const char *green;
	const char *yellow;
	const char *cyan;
	const char *reset;
	unsigned columns;
	bool is_terminal;
};

struct style style_for(FILE *stream);

/* Breaks lines between words, to fit the columns. Later lines start with `indent`. */
void print_wrapped(FILE *out, const char *text, size_t columns, const char *indent);
