/* A profile's stacks as reports show them: a frame for each function, named and filtered. */
#pragma once

#include "bpf/allocation_function.h"
#include "profile/stacks.h"
#include "report/view/filters.h"

/* One function at one return address. */
struct view_frame {
	const struct frame *source;  /* function, file and line as saved: any bytes */
	const struct module *module; /* or NULL */
	uint64_t address;
	uint32_t location;     /* its index in the profile */
	uint32_t index;	       /* in view.frames */
	bool is_inlined;       /* into its caller */
	bool is_wrapper;       /* allocates on behalf of its caller */
	bool is_holder;	       /* a root or a step of a scan's path, and no function */
	uint8_t python_origin; /* enum python_origin */
	/* These two are printable, and equal texts are the same pointer. */
	const char *name;  /* without template arguments and parameters, or "libc.so.6+0x1234" */
	const char *place; /* "cache.cc:52", or NULL */
};

/* A stack, from its innermost frame outwards. NULL is the empty stack. */
struct view_stack {
	const struct view_frame *frame;
	const struct view_stack *caller;
};

/* A stack that has passed the filters. */
struct view_call {
	const struct view_stack *stack;	  /* all of it, but for --skip-frame */
	const struct view_stack *culprit; /* the same from its first frame that is no wrapper, or
					     from the Python code to blame */
	const struct view_frame *via;	  /* the wrapper that the culprit called, or NULL */
};

enum call_verdict {
	CALL_SHOWN,
	CALL_UNFOCUSED,
	CALL_SUPPRESSED,
};

struct call_tree;

/* Fills `frames` with struct view_frame. It and the stacks must outlive the tree. */
struct call_tree *call_tree_new(const struct stacks *stacks, bool are_paths,
				const struct filters *filters, GArray *frames);
void call_tree_free(struct call_tree *tree);

/* called is what the stack's innermost frame called. */
enum call_verdict call_tree_resolve(const struct call_tree *tree, stack_id stack,
				    enum allocation_function called, struct view_call *out);

/* The stack from its innermost frame of that view_frame.name on, or NULL. */
const struct view_stack *view_find_function(const struct view_stack *stack, const char *name);

/* The stack if its frame has a name, or else its first caller that has and is no wrapper. */
const struct view_stack *view_first_named(const struct view_stack *stack);

/*
 * Passes over wrappers and recursion, and over bare addresses while a name lies beyond them, which
 * sets *skipped_code. NULL after main.
 */
const struct view_stack *view_next_caller(const struct view_stack *at, bool *skipped_code);
