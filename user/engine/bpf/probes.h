/* The probes of each file: defined once, then opened on every process that maps it. */
#pragma once

#include "engine/bpf/placement.h"
#include "engine/bpf/programs.h"

/* What one hit costs a thread on this machine. */
struct probe_costs {
	uint64_t emulated_ns;
	uint64_t stepped_ns;
	uint64_t return_ns;
};

struct probe_event {
	uint32_t id;
	int program;
	int anchor; /* the program runs for as long as this stays open */
	bool is_loader_hook;
};

struct probe_set {
	GArray *sites;	   /* struct probe_site */
	GPtrArray *events; /* struct probe_event *: those for entries come first */
	unsigned unplaced;
};

struct probes;

struct error *probes_new(struct programs *programs, bool return_probes_are_safe,
			 struct probes **out);
/* Every descriptor from probe_event_open() must be closed. */
void probes_free(struct probes *probes);

/* For the sites defined from now on. */
void probes_set_costs(struct probes *probes, const struct probe_costs *costs);
/* Takes the array of struct probe_site. The set belongs to `probes`. */
struct error *probes_define(struct probes *probes, int file_fd, GArray *sites,
			    struct probe_set **set);
/* Plans and defines on first use. */
struct error *probes_of_object(struct probes *probes, struct object *object,
			       const struct probe_set **set);

/* Probes a thread's address space for as long as that thread lives. -1 sets errno. */
int probe_event_open(struct probe_event *event, pid_t tid);
