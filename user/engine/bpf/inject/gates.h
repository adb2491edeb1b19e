/* The gates of one trace: their probes, their rates, and the samples that they report. */
#pragma once

#include "engine/bpf/follow/tracee.h"
#include "engine/bpf/inject/samples.h"

#define NOT_GATED_AFTER_EXEC "--inject enters a new program only once that has run for a second"

struct gates *gates_new(struct recording *recording);

/* Injects into a process and probes the gate. If the image has one, patches new allocators. */
struct error *gates_add(struct gates *gates, struct probes *probes, struct tracee *tracee);
/* The child has inherited its parent's gate. */
void gates_add_fork(struct gates *gates, struct tracee *child, const struct image *parent);
/* NULL if the image has no gate. */
struct samples *gates_samples(const struct image *image);

/* These four do nothing for NULL, which stands for a trace without --inject. */

/* Adapts the rates, and lets samples age. Every record from before read_until_ns has been taken. */
void gates_maintain(struct gates *gates, uint64_t read_until_ns);
/* probes is NULL once the trace has stopped. */
void gates_forget(struct gates *gates, struct probes *probes, struct image *image);
/* Restores the code of every process. The tracees and the probes must be gone. */
void gates_release(struct gates *gates);
void gates_free(struct gates *gates);

/*
 * For a trace without --inject: reports a gate that was left, and keeps the probes clear of it. No
 * heaptap injects into the process while the tracee lasts.
 */
struct error *gates_exclude(struct object_cache *objects, struct tracee *tracee);
