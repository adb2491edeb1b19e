/* A loop over the elements of a GArray. */
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration
/* Runs the next statement with `item` pointing at each element of a GArray in turn. */
#define FOR_EACH(type, item, array)                      \
	for (type *item = (type *)(void *)(array)->data; \
	     item && item < (type *)(void *)(array)->data + (array)->len; item++)
// NOLINTEND(bugprone-macro-parentheses)
