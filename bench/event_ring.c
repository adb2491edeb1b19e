/* A probe on a function of our own, and the engine's reader of the ring buffer. */
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "base/embed.h"
#include "bench/event_channel.h"
#include "engine/bpf/maps/features.h"
#include "engine/bpf/maps/ring.h"
#include "engine/bpf/probes/tracefs.h"
#include "profile/figures.h"
#include "target/maps.h"

EMBED(stamp_object, "bpf/stamp.o");

/* The function starts with a jump, which the kernel emulates, as it does at a well-placed probe. */
#ifdef __aarch64__
#define JUMP "b"
#else
#define JUMP "jmp"
#endif
__asm__(".pushsection .text\n.balign 4\nprobed_function: " JUMP " 1f\n1: ret\n.popsection");
__attribute__((visibility("hidden"))) void probed_function(void);

struct ring_channel {
	struct event_channel ends;
	struct bpf_object *object;
	struct ring ring;
	struct tracefs *tracefs;
	int probe;
};

static void send_event(struct event_channel *ends G_GNUC_UNUSED)
{
	probed_function();
}

static uint64_t receive_event(struct event_channel *ends)
{
	struct ring *ring = &((struct ring_channel *)ends)->ring;
	const uint64_t *record = ring_next(ring, ring_end(ring));
	const uint64_t stamp_ns = record ? *record : 0;

	ring_release(ring);
	return stamp_ns;
}

static void close_channel(struct event_channel *ends)
{
	struct ring_channel *channel = (struct ring_channel *)ends;

	close_fd(&channel->probe);
	tracefs_close(channel->tracefs);
	ring_unmap(&channel->ring);
	bpf_object__close(channel->object);
	g_free(channel);
}

static struct error *load_program(struct ring_channel *channel)
{
	TRY(feature_check_bpf());
	channel->object = bpf_object__open_mem(stamp_object, stamp_object_end - stamp_object, NULL);
	if (!channel->object || bpf_object__load(channel->object) < 0)
		return error_errno(errno, "cannot load a BPF program");

	const struct bpf_map *map = bpf_object__find_map_by_name(channel->object, "ring");

	channel->ends.fd = bpf_map__fd(map);
	return ring_map(&channel->ring, channel->ends.fd, bpf_map__max_entries(map));
}

static struct error *define_probe(struct tracefs *tracefs, uint32_t *event_id)
{
	const uint64_t address = (uintptr_t)probed_function;
	AUTO_CLOSE int program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	g_autoptr(GArray) mappings = NULL;
	uint64_t offset = 0;

	if (program < 0)
		return error_errno(errno, "cannot open /proc/self/exe");
	TRY(maps_read(getpid(), &mappings));
	FOR_EACH(const struct mapping, mapping, mappings)
		if (mapping->start <= address && address < mapping->end)
			offset = address - mapping->start + mapping->offset;
	return tracefs_define(tracefs, program, &offset, 1, false, event_id);
}

struct error *ring_channel_open(struct event_channel **out)
{
	struct ring_channel *channel = g_new0(struct ring_channel, 1);
	uint32_t event_id = 0;

	channel->ends = (struct event_channel){ CLOCK_MONOTONIC, -1, send_event, receive_event,
						close_channel };
	channel->probe = -1;
	*out = &channel->ends;
	TRY(load_program(channel));
	TRY(tracefs_open(&channel->tracefs));
	TRY(define_probe(channel->tracefs, &event_id));

	const int program = bpf_program__fd(bpf_object__next_program(channel->object, NULL));

	channel->probe = tracefs_event_open(event_id, gettid(), 0);
	if (channel->probe < 0 || ioctl(channel->probe, PERF_EVENT_IOC_SET_BPF, program) < 0)
		return error_errno(errno, "cannot attach a probe");
	return NULL;
}
