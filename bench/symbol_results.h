/* The results of a suite, as a table or as Google Benchmark's JSON. */
#pragma once

#include <stdio.h>

#include "bench/symbol_measure.h"

/* One repetition of one case. */
struct symbol_row {
	const struct symbol_case *symbol_case;
	guint case_index;
	guint repetition;
	struct case_times times;
	struct case_memory memory;
};

struct symbol_results {
	GArray *rows;
	guint repetitions;
	const struct region *regions; /* by case; or NULL, and then: */
	const char *why_uncounted;
};

void symbol_results_write_table(const struct symbol_results *results, FILE *out);
void symbol_results_write_json(const struct symbol_results *results, FILE *out);
