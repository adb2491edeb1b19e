/* The words of those notices that a report narrows down to the processes that it shows. */
#pragma once

#include "profile/stacks.h"

/* After the name of a process. */
#define NOTICE_WAITED \
	" spent much of its time waiting for heaptap to keep up; --sample 512K avoids that."
#define NOTICE_OWN_STACKS_CUT                                                                      \
	" got signals inside the allocator, where return probes cut short any stack that its own " \
	"handler takes, as a profiler's does. --engine preload keeps those stacks whole, and so "  \
	"does attaching to a process that already handles SIGPROF."

/* Around a list of modules. */
#define NOTICE_NO_SYMBOLS_OPENING "No symbols for some frames of "
#define NOTICE_NO_SYMBOLS_CLOSING ". Install their debug files, or give `report --symbols DIR`."

/* Given a flag for each module, a new text such as "a.so, b.so and 3 more"; or NULL for none. */
char *notice_list_modules(const struct stacks *stacks, const bool *is_listed);
