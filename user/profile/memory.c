#include "profile/memory.h"

const struct memory_reading memory_unmeasured = {
	.rss_bytes = UNMEASURED,
	.peak_rss_bytes = UNMEASURED,
	.swap_bytes = UNMEASURED,
	.huge_page_bytes = UNMEASURED,
	.hugetlb_bytes = UNMEASURED,
	.heap_resident_bytes = UNMEASURED,
	.arenas = UNMEASURED,
	.extra_arena_free_bytes = UNMEASURED,
	.mallinfo = { UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED },
	.ledger = { UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED, UNMEASURED },
	.heap_free_parts = { UNMEASURED, UNMEASURED, UNMEASURED },
};
