/*
 * The blocks that marking did not reach. In a running process a pointer to one may have moved while
 * we read, and in any process a pointer may be disguised, so memory is searched for them again.
 */
#pragma once

#include "memory/scan/holders.h"
#include "memory/scan/snapshot.h"
#include "profile/scan.h"

struct suspects;

/* `blocks` is the set that the tree's numbers come from. NULL if the memory limit has no room. */
struct suspects *suspects_new(const struct block_set *blocks, struct heap_graph *graph,
			      struct holder_tree *tree);
void suspects_free(struct suspects *suspects);
DEFINE_AUTO(suspects, suspects_free)

enum search_scope {
	SEARCH_STILL,	   /* the roots and blocks of a process that does not run */
	SEARCH_EVERYTHING, /* free heap too, where blocks may have been handed out since the listing
			    */
	SEARCH_AGAIN,	   /* the same, but only for plain pointers */
	SEARCH_NEARBY,	   /* only threads, small roots, and the windows that earlier searches found
			      busy */
};

/* What a search found. Suspects that it clears are marked in the tree, with all that they hold. */
struct search_result {
	uint64_t cleared;
	uint64_t pointed_to; /* those of them that a pointer was found to */
	uint64_t unread_bytes;
};

struct search_result suspects_search(struct suspects *suspects,
				     const struct heap_snapshot *snapshot, enum search_scope scope);

/* Marks as unsure those that a disguised pointer or a cache may hold, and says which it was. */
enum scan_doubt suspects_mark_unsure(struct suspects *suspects);
