/* The image that a tracee is running: its code, the probes that this needs, and its slot. */
#pragma once

#include "base/clock.h"
#include "engine/bpf/follow/tracee.h"

#define LOADING_NS NS_PER_S /* the time that a loader is given to finish */
#define ENDED_TOO_SOON "it ended before heaptap could reach it"
#define NO_KNOWN_ALLOCATOR \
	"it has no allocator that heaptap knows: it may be static and stripped, or written in Go"

/* An image's engine_state. */
struct image_state {
	struct slot *slot;   /* NULL if the image is not traced */
	GArray *probed;	     /* struct code_mapping of the objects that have probes */
	uint32_t allocators; /* a bit for each allocator that is mapped */
	uint32_t lockers;    /* a bit for each allocator whose lock waits are probed */
	uint64_t code_mappings;
	enum allocator allocator; /* in use, as far as its files tell */
	bool needs_ptrace;
	bool has_loader_hook;
	bool is_loading; /* the process is held, and only its loader has run */
	bool loader_has_file;
	bool awaits_gate;	  /* a new program under --inject */
	bool has_gap;		  /* an allocator may have gone without probes */
	bool is_late;		  /* the image may have allocated before its probes were in place */
	uint64_t bytes_at_gap;	  /* allocated and freed when its probes lapsed, or UNMEASURED */
	uint64_t sorted_turnover; /* when its place in the search order was last judged */
	struct code_mapping loader;
	struct size_map size_map;
	uint64_t gate_due_ns;	   /* under --inject: when new code has had time to load; or 0 */
	uint64_t gated_ns;	   /* when its gate was ready */
	struct gated_image *gated; /* NULL unless the image has a gate of --inject */
};

static inline struct image_state *state_of(const struct image *image)
{
	return image->engine_state;
}

/*
 * These three end any image that the tracee had as if by exec, and start one. On failure the image
 * is there, marked as untraced. Times are those of the trace.
 */

/*
 * Probes what is mapped now. Unless `binds` is set, the process must claim a spare slot.
 * Only a held process counts at once.
 */
struct error *image_start_as_found(struct tracees *tracees, struct tracee *tracee,
				   enum origin origin, const struct image *parent, bool binds);
/* Gives the child its parent's code, whatever the child has done since. */
struct error *image_start_as_fork(struct tracees *tracees, struct tracee *tracee,
				  const struct image *parent, uint64_t time_ns);
/* Task events will tell which code the new program maps. */
struct error *image_start_as_exec(struct tracees *tracees, struct tracee *tracee, const char *name,
				  uint64_t time_ns);

/* For an image that the perf follower started, at its first stop. False if it has counted.
 */
bool image_count_from_start(struct tracees *tracees, struct tracee *tracee);

/*
 * Call it once the image's gate is due. An image that awaits a gate then counts as if we had
 * attached to it now. In any other, the allocators that have been loaded since are patched.
 */
void image_inject_late(struct tracees *tracees, struct tracee *tracee);

/* Takes back an image_start_as_found() that has just failed with ESRCH. */
void image_discard(struct tracees *tracees, struct tracee *tracee);

/* Replaces the image's slot, in which nothing was counted, by the slot that it has claimed. */
void image_adopt_slot(struct tracees *tracees, struct image *image, struct slot *slot);
void image_add_code(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
		    const struct mapping *mapping);
/* For when task events were lost. */
void image_rescan(struct tracees *tracees, struct tracee *tracee);
void image_expect_stack(const struct tracees *tracees, const struct image *image, uint64_t top);
void image_lose_thread(struct tracees *tracees, struct tracee *tracee, pid_t tid);

/* Bytes allocated and freed so far. */
uint64_t image_turnover(const struct image_state *state);
void image_state_free(struct image_state *state);
