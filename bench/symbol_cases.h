/* What `heaptap bench` measures. Each case is one list of lookups in a file opened afresh. */
#pragma once

#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"

enum expectation {
	EXPECT_ANYTHING,
	EXPECT_HITS,
	EXPECT_MISSES,
};

enum lookup_kind {
	LOOKUP_FUNCTION,
	LOOKUP_UNWIND_RULE,
};

struct symbol_case {
	char *name;
	char *file;	   /* as the user knows it */
	char *path;	   /* of its unpacked bytes */
	GArray *addresses; /* uint64_t */
	enum lookup_kind kind;
	enum expectation expectation;
};

struct symbol_suite {
	GPtrArray *cases;
	GArray *unpacked; /* descriptors of the files that came compressed */
};

struct symbol_suite *symbol_suite_new(void);
void symbol_suite_free(struct symbol_suite *suite);
DEFINE_AUTO(symbol_suite, symbol_suite_free)

/* libunwindstack's cases, on its files in this folder. */
struct error *symbol_suite_add_android(struct symbol_suite *suite, const char *folder);
/* The same patterns on any file; or, unless they are NULL, just these addresses. */
struct error *symbol_suite_add_file(struct symbol_suite *suite, const char *file,
				    const GArray *addresses);
struct error *symbol_suite_add_machine(struct symbol_suite *suite);

/* Keeps the cases whose name matches a POSIX extended regular expression. */
struct error *symbol_suite_filter(struct symbol_suite *suite, const char *pattern);
