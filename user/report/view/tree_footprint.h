/* What the processes that are still running take together. */
#pragma once

#include "report/view/view.h"

/* A sum is not measured unless each of its terms is. */
struct tree_footprint {
	uint64_t processes;
	struct figure rss_bytes;
	struct figure pss_bytes;
	struct figure private_bytes;
	uint64_t copiers; /* processes that keep copying pages which they shared since a fork */
	uint64_t copied_bytes_per_minute;
};

struct tree_footprint view_tree_footprint(const struct view *view);
