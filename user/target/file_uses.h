/* The files that one process maps. The kernel tells of no unmapping, so /proc is asked. */
#pragma once

#include "target/object.h"

struct file_uses;

struct file_uses *file_uses_new(void);
/* For a fork's child. */
struct file_uses *file_uses_copy(const struct file_uses *parent);
void file_uses_free(struct file_uses *uses);

void file_uses_add(struct file_uses *uses, const struct code_mapping *code);
/* Drops the objects that have been closed. */
void file_uses_prune(struct file_uses *uses);
/* Raises the `use` of each object that the process still maps. Skips those that are USE_MAPPED. */
void file_uses_confirm(struct file_uses *uses, pid_t pid);
/* Opens the object anew through the process, if that still maps it. */
void file_uses_reopen(const struct file_uses *uses, pid_t pid, struct target_root *root,
		      struct object *object);
