/* Where to put probes: on instructions that the kernel emulates, which cost a tenth of the rest. */
#pragma once

#include "target/allocator.h"

struct probe_site {
	const char *function; /* static; the entry point that it serves */
	uint64_t file_offset;
	/* CALL_RET where a call ends; a pointer_arg then says which argument will be its result. */
	struct call_shape shape;
	bool wants_return_probe;
	bool is_emulated;
};

/*
 * An array of struct probe_site, one for each offset. Functions that only forward to another probed
 * one are left out. Throwing functions have their return instructions probed; so have all the
 * others whose result matters, if return probes are unsafe or the file is a sanitizer. *unplaced
 * counts the allocator's entry points that cannot be probed, which makes a trace incomplete.
 */
GArray *placement_plan(struct object *object, bool return_probes_are_safe, unsigned *unplaced);
/* Whether the function calls or jumps to an entry point that allocates, in any file. */
bool placement_calls_allocator(struct object *object, const struct entry_point *entry);
