/* The files that one process maps. The kernel tells of no unmapping, so /proc is asked. */
#pragma once

#include "target/object.h"

/* The entries are private to file_uses.c. Free the array with g_array_unref(). */
GArray *file_uses_new(void);
/* For a fork's child. */
GArray *file_uses_copy(GArray *parent);

void file_uses_add(GArray *uses, const struct code_mapping *code);
/* Drops the objects that have been closed. */
void file_uses_prune(GArray *uses);
/* Raises the `use` of each object that the process still maps. Skips those that are USE_MAPPED. */
void file_uses_confirm(GArray *uses, pid_t pid);
/* Opens the object anew through the process, if that still maps it. */
void file_uses_reopen(const GArray *uses, pid_t pid, struct target_root *root,
		      struct object *object);
