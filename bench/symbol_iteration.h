/* One iteration of a case. Nothing is carried from one to the next. */
#pragma once

#include "bench/symbol_cases.h"
#include "unwind/cfi.h"

struct iteration {
	struct elf_file *file;
	struct cfi *cfi;
	uint64_t hits;
};

struct error *iteration_open(struct iteration *iteration, const struct symbol_case *symbol_case);
void iteration_look_up(struct iteration *iteration, const struct symbol_case *symbol_case);
/* Fails if the lookups did not come out as the case expects. */
struct error *iteration_close(struct iteration *iteration, const struct symbol_case *symbol_case);
