/* The probes of each file: defined once, then opened on every process that maps it. */
#pragma once

#include "base/job.h"
#include "engine/bpf/maps/programs.h"
#include "engine/bpf/probes/calibration.h"
#include "engine/bpf/probes/placement.h"

struct probes;

/* Reference-counted, as a GRcBox. */
struct probe_event {
	const struct probes *probes;
	uint32_t id;
	int program;
	int anchor;	 /* the program runs while this descriptor is open */
	GQueue openings; /* struct probe_opening */
	struct job removal;
	bool is_removed;
	bool is_loader_hook;
	bool is_behind; /* was opened with EVENT_DEFERRED */
};

struct probe_set {
	GArray *sites;	   /* struct probe_site */
	GPtrArray *events; /* struct probe_event *: the event for returns comes first */
	unsigned unplaced;
};

struct probes *probes_new(struct programs *programs, struct tracefs *tracefs,
			  const struct probe_costs *costs, bool return_probes_are_safe);
/* Every opening must be closed. */
void probes_free(struct probes *probes);

/* Plans and defines on first use. The set belongs to `probes`. */
struct error *probes_of_object(struct probes *probes, struct object *object,
			       const struct probe_set **out);

/* The same for the one site in a gate of --inject. The descriptor must stay open. */
struct error *probes_of_gate(struct probes *probes, int file_fd, uint64_t offset,
			     const struct probe_set **out);
/* For a gate that no traced process has any more. */
void probes_remove_gate(struct probes *probes, int file_fd);

/*
 * Removes a file's probes, which keep the file from being freed or unmounted. The set's events stay
 * valid, and do nothing. The next probes_of_object() defines new events.
 */
void probes_remove(struct probes *probes, struct object *object);

/*
 * To probe one more process, the kernel visits every process that maps the file, once for each
 * site. probes_defer() puts those visits off, and probes_apply_deferred() makes them once.
 */
void probes_defer(struct probes *probes);
struct error *probes_apply_deferred(struct probes *probes);

/* An event that is open on one thread. */
struct probe_opening;

/* As tracefs_event_open(). Returns NULL with errno set on failure. */
struct probe_opening *probe_event_open(struct probe_event *event, pid_t tid, bool is_heritable);
void probe_opening_close(struct probe_opening *opening);
