/*
 * Each trap searches a list of all who have its event open, the newest first, until it finds its
 * own process. This keeps that list short, and busy processes at its front.
 */
#pragma once

#include "engine/bpf/follow/tracee.h"

struct search_order {
	uint64_t sorted_ns;
	uint64_t retirement_ns; /* when the events from before the last renewal go; or 0 */
};

void search_order_maintain(struct search_order *order, struct tracees *tracees);
