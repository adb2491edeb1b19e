/* A trace in progress: what engines write into, and profiles are made from. */
#pragma once

#include "heap/map_table.h"
#include "heap/region_table.h"
#include "heap/sites/site_table.h"
#include "heap/wait_table.h"
#include "memory/range.h"
#include "stacks/address_space.h"
#include "stacks/python/python_stacks.h"

/* A program image that has not ended. */
struct image {
	struct profile *profile; /* the recording's */
	struct process *process; /* in the recording's profile; the engine sets the totals */
	struct target_root *root;
	struct address_space *space;
	struct python_stacks *python; /* NULL unless a known interpreter is mapped */
	struct site_table *sites;
	struct region_table *regions;
	struct map_table *maps;
	struct wait_table *waits;
	bool sees_maps;	 /* the engine reports mmap calls, so an empty table means 0 */
	bool sees_waits; /* the same for lock waits */
	struct address_range gate_state; /* what --inject adds to the process's RSS; or empty */
	struct mallinfo_figures reported_mallinfo; /* through heaptap.h, or UNMEASURED */
	/* struct thread_totals, replaced at each synchronize(); ended ones are in the process. */
	GArray *living_threads;
	/* Another thread is taking the last memory reading, so the process must stay stopped. */
	_Atomic bool is_being_read;
	/* struct thread_sample: those that the engine holds because the process exits; or NULL. */
	GArray *exiting_threads;
	void *engine_state;
	void *trace_state;
};

struct recording {
	uint64_t start_ns;	 /* on the monotonic clock; events count from here */
	struct profile *profile; /* settings, losses, notices and every process; no stacks */
	struct object_cache *objects;
	struct stack_budget stack_budget; /* without limit, until one is set */
	struct stack_table *stacks;
	GPtrArray *images;		       /* struct image * */
	uint64_t recounted_losses[LOSS_COUNT]; /* part of the profile's; see sink.h */
};

struct recording *recording_new(bool has_stacks, uint64_t sample_bytes);
void recording_free(struct recording *recording);

/* Until the restart, it is time 0. Both are for an engine that takes a while to get ready. */
void recording_stop_clock(struct recording *recording);
void recording_restart_clock(struct recording *recording);
/* The time since the start. */
uint64_t recording_now_ns(const struct recording *recording);

/* Reads the process's name, command and root. parent is that of a fork, and otherwise NULL. */
struct image *recording_start_image(struct recording *recording, pid_t pid, enum origin origin,
				    const struct image *parent);
/* Looks for an interpreter in new code. Returns true if that has set image->python. */
bool recording_find_python(struct recording *recording, struct image *image,
			   const struct code_mapping *mapping);
/* Exports the tables into the process and frees the image. Set totals, ending and end_ns first. */
void recording_end_image(struct recording *recording, struct image *image);

/* Ends an untraced image, and removes its process and its loss from the profile. */
void recording_discard_image(struct recording *recording, struct image *image);

/* Which ended processes a trace without end drops, so that its memory stays flat. */
struct forgetting {
	uint64_t age_ns; /* since a process's end */
	guint max_kept;
	void (*before_each)(const struct process *process, void *context);
	void *context;
};

void recording_forget_ended(struct recording *recording, const struct forgetting *rule);

/* Says that a process is not traced, and why; its totals become zeros. */
void recording_mark_untraced(struct recording *recording, struct process *process,
			     const char *reason);
/* From a status as waitpid gives it. */
void process_set_ending(struct process *process, int wait_status);
/* Adds a thread's totals to a process. Past a limit, the least busy threads are summed. */
void process_add_thread(struct process *process, const struct thread_totals *thread);

/* A profile of the trace up to duration_ns. Frames have no names until the job has run. */
struct profile *recording_snapshot(struct recording *recording, struct naming_job **job);
