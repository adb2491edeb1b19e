/* Follows processes by the kernel's notices, without ever stopping them. */
#pragma once

#include "engine/bpf/sideband.h"
#include "engine/bpf/tracee.h"

/* Joins a running process and, if children are followed, all its descendants. */
struct error *watcher_attach(struct tracees *tracees, pid_t root);
/* time_ns is the notice's, counted from the start of the trace. */
void watcher_notice(struct tracees *tracees, const struct notice *notice, uint64_t time_ns);

/* An array of the pid_t of those that have ended. Their last notices may be unread. */
GArray *watcher_deaths(const struct tracees *tracees);
void watcher_bury(struct tracees *tracees, pid_t pid);
