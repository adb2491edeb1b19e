/* Puts the frames of one Python process in the place of its interpreter's native frames. */
#pragma once

#include "stacks/stack_table.h"
#include "target/python/interpreter.h"

struct python_stacks;

/* The mapping is of an interpreter whose version is known. */
struct python_stacks *python_stacks_new(struct stack_table *table,
					const struct code_mapping *mapping, pid_t pid);
void python_stacks_free(struct python_stacks *python);

const struct code_mapping *python_stacks_mapping(const struct python_stacks *python);

/*
 * Fills in what the probes or the preload library need, and keeps that place up to date until it
 * is given another.
 */
void python_stacks_publish(struct python_stacks *python, volatile struct python_process *place);

/* Takes a description of `size` bytes, which must come before the frames that refer to it. */
void python_stacks_describe(struct python_stacks *python, const struct python_code *code,
			    size_t size);

/*
 * Replaces a thread's frames, which go from the innermost outwards, from number `first` on. The
 * engine may choose any number for a thread.
 */
void python_stacks_set_frames(struct python_stacks *python, uint64_t thread, size_t first,
			      const struct python_frame *frames, size_t count);
void python_stacks_end_thread(struct python_stacks *python, uint64_t thread);

/* Makes one stack of a thread's frames and its native stack of the same moment. */
struct stack_ref python_stacks_merge(struct python_stacks *python, uint64_t thread,
				     struct stack_ref native);
