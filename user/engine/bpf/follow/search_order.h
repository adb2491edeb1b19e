/*
 * At each trap the kernel searches a list of the tasks that have the uprobe event open, the newest
 * first, for the current process. This module keeps that list short, with busy processes in front.
 */
#pragma once

#include "engine/bpf/follow/tracee.h"

struct search_order {
	uint64_t sorted_ns;
	uint64_t retirement_ns; /* when to close the events that were renewed last; or 0 */
};

void search_order_maintain(struct search_order *order, struct tracees *tracees);
