/*
 * perf events on a thread, and their inheritance. The kernel switches between two tasks that have
 * the same inherited events by swapping them. The first to exit then takes the other's probes
 * along.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <sys/types.h>

/* -1 sets errno. */
int perf_event_open_on(struct perf_event_attr event, pid_t tid);

/* Whether perf_event_heritable() cannot keep the kernel from swapping, as before Linux 6.12. */
bool perf_events_may_swap(void);
struct perf_event_attr perf_event_heritable(struct perf_event_attr event);
/* Opens an idle event that is not inherited, so that the thread's events differ from a child's. */
int perf_event_prevent_swaps(pid_t tid);
