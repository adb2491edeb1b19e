/* Numbers the links of some stacks, so that arrays can stand for their tree. */
#pragma once

#include "base/cleanup.h"
#include "report/view/call_tree.h"

struct indexed_link {
	const struct view_frame *frame;
	uint32_t caller; /* smaller than the link's own number */
};

struct stack_index {
	GArray *links;	    /* struct indexed_link; number 0 is the empty stack, and has no frame */
	GHashTable *blocks; /* the numbers of links, by their address */
	GPtrArray *pending;
};

struct stack_index *stack_index_new(void);
void stack_index_free(struct stack_index *index);
DEFINE_AUTO(stack_index, stack_index_free)

/* The number of the stack's innermost link. Stacks may be of several views. */
uint32_t stack_index_add(struct stack_index *index, const struct view_stack *stack);
