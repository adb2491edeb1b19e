/* Follows processes by the kernel's notices, without ever stopping them. */
#pragma once

#include "engine/bpf/sideband.h"
#include "engine/bpf/tracee.h"

/* Joins a running process and, if children are followed, all its descendants. */
struct error *watcher_attach(struct tracees *tracees, pid_t root);
/* Acts on all the notices so far. */
void watcher_read(struct tracees *tracees, struct sideband *sideband);
/* Whether a fork or an exec may have been among notices that were lost. */
bool watcher_may_have_missed(const struct tracees *tracees);

/* An array of the pid_t of those that have ended. Their last notices may be unread. */
GArray *watcher_deaths(const struct tracees *tracees);
void watcher_bury(struct tracees *tracees, pid_t pid);
