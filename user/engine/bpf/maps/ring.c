#include "engine/bpf/maps/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

/* A page for the producer's position, then the data twice over, so that no record wraps. */
static size_t producer_bytes(const struct ring *ring)
{
	return getpagesize() + 2 * ring->size;
}

struct error *ring_map(struct ring *ring, int fd, size_t size)
{
	*ring = (struct ring){ .size = size };
	ring->consumer = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	ring->producer = mmap(NULL, producer_bytes(ring), PROT_READ, MAP_SHARED, fd, getpagesize());
	if (ring->consumer == MAP_FAILED || ring->producer == MAP_FAILED)
		return error_hint(error_errno(errno, "cannot map the BPF ring buffer"),
				  "give a smaller --max-memory, or raise ulimit -v");
	ring->data = (const uint8_t *)ring->producer + getpagesize();
	return NULL;
}

void ring_unmap(struct ring *ring)
{
	if (ring->consumer && ring->consumer != MAP_FAILED)
		munmap(ring->consumer, getpagesize());
	if (ring->producer && ring->producer != MAP_FAILED)
		munmap((void *)ring->producer, producer_bytes(ring));
}

uint64_t ring_end(const struct ring *ring)
{
	return __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
}

const void *ring_next(struct ring *ring, uint64_t end)
{
	while (ring->position < end) {
		const uint8_t *start = ring->data + (ring->position & (ring->size - 1));
		const uint32_t header = __atomic_load_n((const uint32_t *)start, __ATOMIC_ACQUIRE);

		if (header & BPF_RINGBUF_BUSY_BIT)
			break;
		ring->position +=
			BPF_RINGBUF_HDR_SZ + ((header & ~BPF_RINGBUF_DISCARD_BIT) + 7) / 8 * 8;
		if (!(header & BPF_RINGBUF_DISCARD_BIT))
			return start + BPF_RINGBUF_HDR_SZ;
	}
	return NULL;
}

void ring_release(struct ring *ring)
{
	__atomic_store_n(ring->consumer, ring->position, __ATOMIC_RELEASE);
}
