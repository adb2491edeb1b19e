/*
 * Reads a BPF ring buffer. Unlike libbpf's reader, it stops at a position of our choosing, and
 * tells the kernel of its progress once for each batch, since the probes read the same cache line.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct ring {
	size_t size;
	uint64_t position;
	uint64_t *consumer;
	const uint64_t *producer;
	const uint8_t *data;
};

struct error *ring_map(struct ring *ring, int fd, size_t size);
void ring_unmap(struct ring *ring);

/* Where the records end that have been begun so far. */
uint64_t ring_end(const struct ring *ring);
/*
 * The next record before `end`, valid until ring_release(). NULL if there is none, or if a probe
 * is still writing it.
 */
const void *ring_next(struct ring *ring, uint64_t end);
void ring_release(struct ring *ring);
