/* The code objects of one Python process, by their keys. */
#pragma once

#include "stacks/stack_table.h"
#include "target/python/interpreter.h"

struct python_code_table;

struct python_code_table *python_code_table_new(struct stack_table *stacks,
						const struct python_interpreter *interpreter,
						pid_t pid);
void python_code_table_free(struct python_code_table *table);

/*
 * Takes a description of `size` bytes, which the target may still be changing. Returns true if
 * the keys need a new salt: the table is full, and will forget the keys of the present one.
 */
bool python_code_table_add(struct python_code_table *table, const struct python_code *code,
			   size_t size);

enum python_frame_state {
	PYTHON_FRAME_RUNS,
	PYTHON_FRAME_HIDDEN, /* it has not begun to run, so Python's tracebacks leave it out too */
	PYTHON_FRAME_CORRUPT,
};

/* Sets the location of a frame that runs, which may be NO_ROOM. */
enum python_frame_state python_code_table_locate(struct python_code_table *table,
						 const struct python_frame *frame,
						 uint32_t *location);
