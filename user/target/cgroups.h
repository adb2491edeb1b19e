/* Which cgroups a process is in, and where their files are. Paths are as /proc gives them. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The path of the cgroup that the process's memory is charged to, or NULL. The caller frees it. */
char *cgroup_memory_path(pid_t pid);
/* The folder of such a cgroup, or NULL if it is not mounted here. The caller frees it. */
char *cgroup_memory_folder(const char *path);
/* As by `docker pause`, or as Android keeps an app in the background. */
bool cgroup_is_frozen(pid_t pid);

/*
 * Whether a process is in what `name` stands for: a systemd unit, a container's id, or a cgroup by
 * its path or its folder. Cgroups below that one count too.
 */
bool cgroup_has_process(const char *name, pid_t pid);
