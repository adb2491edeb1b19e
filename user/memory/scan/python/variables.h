/* Makes holders of Python's variables: the globals of its modules, and the locals of its frames. */
#pragma once

#include "memory/scan/holders.h"

/* Call it first, so that the interpreter's own variables get only what these do not lead to. */
void python_variables_mark(const struct heap_snapshot *snapshot, const struct heap_graph *graph,
			   struct scan_names *names, struct holder_tree *tree);
