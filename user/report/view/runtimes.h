#pragma once

#include "report/view/view.h"

struct runtime {
	const char *names; /* of its programs and libraries, as one extended wildcard */
	const char *title;
	const char *growth_advice; /* for growth in stacks that show none of the script */
	const char *pools_hint;	   /* NULL if it has no pools */
	bool pools_can_be_off;
	const char *names_advice;  /* how its JIT code gets names; PID stands for the process's */
	const char *stacks_advice; /* how stacks get through its JIT code */
};

/* The interpreter or virtual machine that a program or library is, or NULL. */
const struct runtime *runtime_of_module(const char *path);
/* The runtime whose pools of small objects a site maps, or NULL. */
const struct runtime *runtime_of_pools(const struct map_site *site, const struct view_call *call);
/* How to get the JIT frames that the chosen sites lack, or NULL. The caller frees it. */
char *runtime_jit_advice(const struct view_process *process,
			 bool (*is_chosen)(const struct site *));
/* If the process runs a language that keeps its objects from malloc: how to see them. Else NULL. */
const char *runtime_pools_hint(const struct view_process *process);
/* How to build so that the site's stack gets its lines, or NULL. */
const char *runtime_lines_advice(const struct view_site *site);
