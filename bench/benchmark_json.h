/* The parts of Google Benchmark's JSON that every benchmark of ours writes. */
#pragma once

#include "report/export/json_writer.h"

/* Begins "context" and leaves it open. */
void benchmark_begin_context(struct json_writer *json);

struct benchmark_run {
	const char *name;
	unsigned family_index;
	unsigned repetitions;
	unsigned repetition_index;
	uint64_t iterations;
	uint64_t real_ns;
	uint64_t cpu_ns;
};

/* Begins an item of "benchmarks" and leaves it open, for counters. */
void benchmark_begin_run(struct json_writer *json, const struct benchmark_run *run);
