/*
 * The processes below heaptap, as the kernel sees them. heaptap adopts orphans, so a descendant of
 * the command stays one of ours, and the last has ended when we have no children.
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

/* Whether it is a child that heaptap had before the command. */
bool descendants_predate_command(const struct descendants *descendants, pid_t pid);
/* is_known, which accepts some descendants, shortens the way up. */
bool is_descendant(pid_t pid, pid_test is_known, const void *context);

enum scan_urgency {
	SCAN_ROUTINE,
	SCAN_URGENT, /* all that are known have ended */
	SCAN_LAST,   /* so there is no time to see whether one becomes known */
};

/* A new array of those that have lived a while without becoming known. Often it does not look. */
GArray *descendants_find_unknown(struct descendants *descendants, enum scan_urgency urgency,
				 pid_test is_known, const void *context);
bool descendants_are_gone(const struct descendants *descendants);
