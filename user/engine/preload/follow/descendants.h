/*
 * The processes below heaptap, as the kernel sees them. heaptap adopts orphans, so every descendant
 * of the command stays below heaptap, and all have ended once heaptap has no children.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef bool (*pid_test)(pid_t pid, const void *context);

struct descendants;

struct descendants *descendants_new(pid_t command);
void descendants_free(struct descendants *descendants);

/* Whether the pid is a child that heaptap had before the command. */
bool descendants_predate_command(const struct descendants *descendants, pid_t pid);
/* The walk up through the parents stops early at a pid that is_known accepts. */
bool is_descendant(pid_t pid, pid_test is_known, const void *context);

enum scan_urgency {
	SCAN_ROUTINE,
	SCAN_URGENT, /* every known process has ended */
	SCAN_LAST,   /* the trace ends, so no process gets time to join */
};

/* A new array of the pids that two scans in a row found unknown. Empty if no scan is due. */
GArray *descendants_find_unknown(struct descendants *descendants, enum scan_urgency urgency,
				 pid_test is_known, const void *context);
bool descendants_are_gone(const struct descendants *descendants);
