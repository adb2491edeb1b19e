/* The BPF programs and their maps, loaded. */
#pragma once

#include "bpf/layout.h"
#include "engine/bpf/maps/access.h"
#include "engine/bpf/maps/sizes.h"
#include "profile/profile.h"

/*
 * Two sites whose addresses end alike cannot share a table of sites. The second goes into another
 * lane: a further copy of the program, with a table of its own.
 */
#define MAX_LANES 64

struct lane {
	struct bpf_object *object;
	int program;
	int sites;
};

/* The lanes own the descriptors. */
struct programs {
	struct map_sizes sizes;
	struct probe_settings settings;
	struct lane lanes[MAX_LANES];
	GSList *links; /* struct bpf_link *, one for each program on a tracepoint */
	int return_program;
	int ring;
	int processes;
	int threads;
	int image_chunks;
	int tiers;
	int spare_slots;
	int task_events;
	int seize_requests;
	int standby_calls;
	volatile struct control *control;
	volatile struct bucket *buckets;
	volatile struct stack_extent *stack_extents;
};

/* The profile says which stacks are wanted, and whether the probes are on a gate. */
struct error *programs_load(uint64_t max_memory_bytes, const struct profile *profile,
			    struct programs **out);
/* Attaches a program to the tracepoint that its section names. */
struct error *programs_attach(struct programs *programs, const char *name);
void programs_free(struct programs *programs);

/* Loads the lane on first use. */
struct error *programs_lane(struct programs *programs, unsigned index, const struct lane **lane);

/* New maps to put into image_chunks and tiers. Each returns a descriptor, or -1. */
int programs_create_chunk(const struct programs *programs);
int programs_create_tier(const struct programs *programs, uint32_t capacity);
