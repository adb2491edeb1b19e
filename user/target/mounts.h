/* The file systems that a process sees. */
#pragma once

#include <glib.h>
#include <sys/types.h>

struct mount_entry {
	dev_t device;
	char *root; /* the folder of the file system that appears at `point` */
	char *point;
	char *type;
	char *options; /* of the file system, separated by commas */
};

/* An array of struct mount_entry, which owns the strings. Empty if the process is gone. */
GArray *mounts_read(pid_t pid);
