/* The memory limit that a process lives under, in either version of cgroups. */
#pragma once

#include <sys/types.h>

#include "profile/footprint.h"

/* The result's path is never freed. */
struct cgroup_memory cgroup_of_process(pid_t pid);

/* What a cgroup holds that the kernel can certainly not drop. Takes a struct cgroup_memory's path.
 */
struct figure cgroup_held_bytes(const char *path);
