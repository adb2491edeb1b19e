/*
 * System calls on maps while the probes are at work. Linux 5.11 to 5.19 skip every probe on a CPU
 * for as long as such a call is preempted there, so these calls can run at real-time priority.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

void map_calls_resist_preemption(bool resists);

/* These three return whether they succeeded, and otherwise set errno. */
bool map_get(int fd, const void *key, void *value);
bool map_put(int fd, const void *key, const void *value);
bool map_delete(int fd, const void *key);

/* Visits a hash map's entries. An entry that stays in the map is visited exactly once. */
void map_each(int fd, size_t value_bytes,
	      void (*visit)(__u64 key, const void *value, void *context), void *context);
/* Maps an array into our memory. NULL sets errno. */
void *map_array(int fd, size_t bytes);
