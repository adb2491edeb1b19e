/* For a command that reads one process. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

/* A server's name leads to its master, though the workers hold the memory. This lists them. */
void point_to_descendants(pid_t pid, const char *command, FILE *out);
