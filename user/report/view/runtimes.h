#pragma once

#include "report/view/view.h"

struct runtime {
	const char *names; /* of its programs and libraries, as one extended wildcard */
	const char *title;
	const char *growth_advice; /* for growth in stacks that show none of the script */
	const char *pools_hint;	   /* NULL if it has no pools */
	bool pools_can_be_off;
};

/* The interpreter or virtual machine that a program or library is, or NULL. */
const struct runtime *runtime_of_module(const char *path);
/* The runtime whose pools of small objects a site maps, or NULL. */
const struct runtime *runtime_of_pools(const struct map_site *site, const struct view_call *call);
/* If the process runs a language that keeps its objects from malloc: how to see them. Else NULL. */
const char *runtime_pools_hint(const struct view_process *process);
