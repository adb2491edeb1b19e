/* The table by which Go's runtime unwinds and names its own frames. Stripping leaves it in. */
#pragma once

#include "elf/file.h"

enum go_function_flag {
	GO_IS_OUTERMOST = 1,
	GO_SWITCHES_STACKS = 2,
};

struct go_function {
	uint64_t address;
	uint64_t size;
	uint8_t flags;	 /* enum go_function_flag */
	bool is_wrapper; /* made by the compiler, and left out of Go's own stacks */
	/* Offsets into the table's parts. */
	uint32_t name;
	uint32_t frame_sizes, files, lines, inlined_indexes;
	uint32_t first_file;
	uint64_t inlined_calls; /* an address, or 0 */
};

struct go_inlined_call {
	uint32_t name;
	bool is_wrapper;
	uint64_t call_address; /* an instruction that has the caller's line */
};

struct go_table;

/* NULL unless the file has the table of Go 1.18 or later, in 64 bits. It belongs to the file. */
struct go_table *elf_go_table(struct elf_file *file);

bool go_function_at(struct go_table *table, uint64_t address, struct go_function *function);
/* runtime.asmcgocall, through which Go calls C; or NULL. */
const struct go_function *go_caller_of_c(const struct go_table *table);

/* What one of a function's lists says about an address, or -1. */
int32_t go_value_at(struct go_table *table, const struct go_function *function, uint32_t list,
		    uint64_t address);
bool go_inlined_call(struct go_table *table, const struct go_function *function, int32_t index,
		     struct go_inlined_call *call);
/* Both are NULL if the table is damaged, and valid until the next call of either. */
const char *go_function_name(struct go_table *table, uint32_t name);
const char *go_file_name(struct go_table *table, const struct go_function *function, int32_t index);
