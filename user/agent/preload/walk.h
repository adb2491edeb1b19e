/* Walks a thread's live stack by the rules that heaptap has published. */
#pragma once

#include "agent/preload/library.h"

/* A frame that a walk has reached. */
struct walked_frame {
	uint64_t address;
	uint64_t sp;
	uint64_t fp;
	const struct unwind_rule *rule;
};

/* A word of the stack, as it was when a walk read it. */
struct stack_word {
	const uint64_t *slot;
	uint64_t value;
};

/* A frame of the previous stack. It has the same caller for as long as its witnesses agree. */
struct known_frame {
	uint64_t address;
	uint64_t sp;
	uint64_t fp;
	bool needs_fp; /* the way outwards depends on it */
	struct stack_word return_address;
	struct stack_word saved_fp;
};

struct walker {
	/* The part of the thread's own stack that is known to be readable. */
	uint64_t low;
	uint64_t top;
	bool has_found_bottom;
	uint32_t depth;
	struct known_frame known[MAX_STACK_DEPTH];   /* outermost first */
	struct walked_frame walked[MAX_STACK_DEPTH]; /* innermost first */
};

/* Of eight bytes. */
bool is_readable(uint64_t address);

void walker_start(struct walker *walker);
/* False for a coroutine's or a signal's stack. */
bool walker_owns(struct walker *walker, uint64_t sp);
