#include "profile/memory.h"

const struct memory_reading memory_unmeasured = {
	.time_ns = UNMEASURED,
	.rss_bytes = UNMEASURED,
	.peak_rss_bytes = UNMEASURED,
	.swap_bytes = UNMEASURED,
	.huge_page_bytes = UNMEASURED,
	.lazy_free_bytes = UNMEASURED,
	.hugetlb_bytes = UNMEASURED,
	.tracer_bytes = UNMEASURED,
	.heap_resident_bytes = UNMEASURED,
	.arenas = UNMEASURED,
	.extra_arena_free_bytes = UNMEASURED,
	.most_arena_free_bytes = UNMEASURED,
	.mallinfo = { UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED },
	.ledger = { UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED },
	.heap_free_parts = { UNMEASURED, UNMEASURED, UNMEASURED },
};

const char *heap_obstacle_name(enum heap_obstacle obstacle)
{
	static const char *const names[] = {
		[HEAP_OBSTACLE_NONE] = "none",		 [HEAP_OBSTACLE_ALLOCATOR] = "allocator",
		[HEAP_OBSTACLE_LAYOUT] = "layout",	 [HEAP_OBSTACLE_DENIED] = "denied",
		[HEAP_OBSTACLE_SWAPPED] = "swapped",	 [HEAP_OBSTACLE_UNSTEADY] = "unsteady",
		[HEAP_OBSTACLE_SCATTERED] = "scattered", [HEAP_OBSTACLE_TIME] = "time",
	};

	return obstacle < G_N_ELEMENTS(names) ? names[obstacle] : NULL;
}
