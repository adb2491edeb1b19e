/* What kind of memory is behind a mapping or an open file. No file system is asked, so none hangs.
 */
#pragma once

#include <sys/types.h>

#include "profile/footprint.h"

/* How the preload engine's rings and tables are named. */
#define OWN_MAPPING_PREFIX "/memfd:heaptap-"

/* By a path as /proc gives it. A file in tmpfs comes out as MEMORY_FILE. */
enum memory_kind kind_by_name(const char *path);
/* The path without what the kernel puts before the name of a memfd or a dma-buf. */
const char *name_without_kind(const char *path);

/* The devices of a process's file systems that live in memory. They are read at the first use. */
struct memory_devices {
	pid_t pid;
	GHashTable *set;
};

bool memory_devices_contain(struct memory_devices *devices, dev_t device);
void memory_devices_clear(struct memory_devices *devices);
