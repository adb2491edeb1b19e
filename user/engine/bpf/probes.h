/* The probes of each file: defined once, then opened on every process that maps it. */
#pragma once

#include "engine/bpf/calibration.h"
#include "engine/bpf/placement.h"
#include "engine/bpf/programs.h"

struct probes;

struct probe_event {
	const struct probes *probes;
	uint32_t id;
	int program;
	int anchor; /* the program runs for as long as this stays open */
	bool is_loader_hook;
	bool is_behind; /* it was opened with EVENT_DEFERRED */
};

struct probe_set {
	GArray *sites;	   /* struct probe_site */
	GPtrArray *events; /* struct probe_event *: that for returns comes first */
	unsigned unplaced;
};

struct probes *probes_new(struct programs *programs, struct tracefs *tracefs,
			  const struct probe_costs *costs, bool return_probes_are_safe);
/* Every descriptor from probe_event_open() must be closed. */
void probes_free(struct probes *probes);

/* Plans and defines on first use. The set belongs to `probes`. */
struct error *probes_of_object(struct probes *probes, struct object *object,
			       const struct probe_set **out);

/*
 * To probe one more process, the kernel visits all that map the file, once for each site. Between
 * these two calls that is put off, and then done once for all.
 */
void probes_defer(struct probes *probes);
struct error *probes_catch_up(struct probes *probes);

/* As tracefs_event_open(). */
int probe_event_open(struct probe_event *event, pid_t tid, bool is_heritable);
