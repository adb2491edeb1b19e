/* Uprobe events of our own in tracefs. An event holds many sites, which open and close at once. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"

struct tracefs;

/* Mounts tracefs out of everyone's sight if need be, and removes what killed heaptaps left. */
struct error *tracefs_open(struct tracefs **out);
/* Removes our events. Every descriptor on them must have been closed. */
void tracefs_close(struct tracefs *tracefs);
DEFINE_AUTO(tracefs, tracefs_close)

/* Defines an event for these offsets of an open file. An event does nothing until it is opened. */
struct error *tracefs_define(struct tracefs *tracefs, int file_fd, const uint64_t *offsets,
			     size_t count, bool on_return, uint32_t *event_id);

/* Removes an event, which holds its file until then. Its descriptors must be closed. */
void tracefs_remove(struct tracefs *tracefs, uint32_t event_id);

enum event_flag {
	/* A task that the thread creates gets a copy, which lasts until this is closed. */
	EVENT_HERITABLE = 1,
	/* The breakpoints wait until the event is opened on a new process without this flag. */
	EVENT_DEFERRED = 2,
};

/* Probes the address space of a thread while the thread lives. Returns a descriptor, or -1. */
int tracefs_event_open(uint32_t event_id, pid_t tid, unsigned flags);
