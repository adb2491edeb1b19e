/* Puts the gate of --inject into a process, and restores the process's code. See docs/inject.md. */
#pragma once

#include "target/object.h"

#define GATE_FILE_PREFIX "/memfd:heaptap-gate"
#define HAS_ANOTHER_HEAPTAP "another heaptap is at work on it"

/* What is worked out once for each file, and the gates that this heaptap has used. */
struct injector;

struct injector *injector_new(struct object_cache *objects);
void injector_free(struct injector *injector);
DEFINE_AUTO(injector, injector_free)

struct installed_gate {
	uint64_t state_address; /* of its struct gate_state */
	int file;		/* its code, which the injector keeps open */
	uint64_t report_offset; /* where the probe belongs */
	unsigned unpatched;	/* entry points whose blocks the gate cannot see */
};

/*
 * Each heaptap that changes or probes a process's code holds this lock, in a mode of flock(). *lock
 * is a descriptor, or -1 at first. False if the lock is taken.
 */
bool injector_lock(pid_t pid, int mode, int *lock);
/* Whether injector_install() would refuse. Stops one thread, and only to read a seccomp filter. */
struct error *injector_check(struct injector *injector, pid_t pid);
/* Loads a gate, or takes over the one that is there, and makes the allocator jump to it. */
struct error *injector_install(struct injector *injector, pid_t pid, struct installed_gate *gate);
/* Restores the allocator's code, unless the gate is probed. The gate's mappings stay. */
struct error *injector_remove(struct injector *injector, pid_t pid);
/* Takes a struct installed_gate's file. */
void injector_close_gate(struct injector *injector, int file);
/* Whether the process maps a gate, in use or not. */
bool injector_finds_gate(pid_t pid);
/*
 * Before a process gets plain probes: moves them clear of any jumps to a gate, or fails, since a
 * probe on such a jump would crash the process. Changes nothing in the process.
 */
struct error *injector_avoid_jumps(struct injector *injector, pid_t pid, bool *has_jumps);
