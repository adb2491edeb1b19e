/* The processes that the engine follows, and the image that each of them is running. */
#pragma once

#include "engine/bpf/cover.h"
#include "engine/bpf/slots.h"
#include "engine/engine.h"

#define ENDED_TOO_SOON "it ended before heaptap could reach it"
#define NO_KNOWN_ALLOCATOR \
	"it has no allocator that heaptap knows: it may be static and stripped, or written in Go"

/* An image's engine_state. */
struct image_state {
	struct slot *slot;   /* NULL if the image is not traced */
	GArray *probed;	     /* struct code_mapping of the objects that have probes */
	uint32_t allocators; /* a bit for each that is mapped */
	uint32_t lockers;    /* a bit for each whose lock waits are probed */
	uint64_t code_mappings;
	enum allocator exported_malloc;
	bool needs_ptrace;
	bool has_loader_hook;
	bool is_loading;       /* it is held, and only its loader has run */
	bool has_missed_code;  /* a file that we could not open may hold an allocator */
	bool is_late;	       /* it may have allocated before its probes were in place */
	uint64_t bytes_at_gap; /* allocated and freed when its probes lapsed, or UNMEASURED */
	struct code_mapping loader;
};

struct tracee {
	pid_t pid;
	struct image *image; /* NULL while it runs on another's memory, or on ours */
	struct cover cover;
	bool is_held; /* we are its tracer, so it waits for us at every step of its life */
	bool is_execing;
	int pidfd;		  /* unless it is held */
	unsigned running_threads; /* if it is held */
	unsigned loader_steps;	  /* system calls to watch yet, while its loader maps libraries */
};

struct tracees {
	const struct engine_settings *settings;
	struct probes *probes;
	struct slots *slots;
	const struct programs *programs;
	GHashTable *by_pid;
	GPtrArray *ended; /* struct image * whose last records may still be in the ring */
	int deaths;	  /* an epoll of the pidfds */
	/* The forks and execs that the probes had counted before any notice that may be lost. */
	uint64_t changes_heard;
	bool has_lost_notices;
};

void tracees_init(struct tracees *tracees, const struct engine_settings *settings,
		  struct probes *probes, struct slots *slots, const struct programs *programs);
/* Takes the probes off every process. */
void tracees_clear(struct tracees *tracees);
struct tracee *tracees_find(const struct tracees *tracees, pid_t pid);

struct tracee *tracee_new(struct tracees *tracees, pid_t pid, bool is_held);
/* We are no longer its tracer: from now on we only hear of what it has done. */
void tracee_let_go(struct tracees *tracees, struct tracee *tracee);
void tracee_remove(struct tracees *tracees, struct tracee *tracee);

/*
 * Ends any image that it had as if by exec, starts one, and probes what is mapped. On failure the
 * image is there, marked as untraced.
 */
struct error *tracee_start_image(struct tracees *tracees, struct tracee *tracee, enum origin origin,
				 const struct image *parent);
/* Code that appeared at that time of the trace. */
void tracee_add_code(struct tracees *tracees, struct tracee *tracee, uint64_t time_ns,
		     const struct mapping *mapping);
/* For when notices were lost. */
void tracee_rescan(struct tracees *tracees, struct tracee *tracee);
void tracee_expect_stack(const struct tracees *tracees, const struct tracee *tracee, uint64_t top);
void tracee_thread_ended(struct tracees *tracees, struct tracee *tracee, pid_t tid);

/* Whether two processes have one address space. `guess` answers if the kernel will not. */
bool shares_memory(pid_t one, pid_t other, bool guess);
/* Whether an address is in a library that holds nothing but an allocator. */
bool is_allocator_code(const struct image *image, uint64_t address);
/* Bytes allocated and freed so far. */
uint64_t image_turnover(const struct image_state *state);
void image_state_free(struct image_state *state);
