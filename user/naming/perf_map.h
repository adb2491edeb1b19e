/* The names that a JIT compiler writes for its code, to /tmp/perf-PID.map. */
#pragma once

#include "target/files.h"

struct perf_map;

/* The file need not exist yet. root may be NULL, and must outlive the map. */
struct perf_map *perf_map_new(const struct target_root *root, pid_t own_pid);
void perf_map_free(struct perf_map *map);

/* Reads the lines that were added since the last call. Returns whether there were any. */
bool perf_map_update(struct perf_map *map);
/* The latest name for an address, or NULL. It is valid until the next update. */
const char *perf_map_name(const struct perf_map *map, uint64_t address);
