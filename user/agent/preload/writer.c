#include "agent/preload/writer.h"

#include <errno.h>
#include <sys/prctl.h>

#include "agent/preload/client.h"

/* How much a thread writes between looks at the reader's progress. */
#define STRIDE_BYTES (RING_BYTES / 16)
#define WAKING_BYTES (RING_BYTES / 4)
/* How many rings a new thread examines to find a ring whose thread has ended. */
#define REUSE_TRIES 8

struct thread_body describe_thread(void)
{
	struct thread_body body = { .tid = SYSCALL(gettid) };

	SYSCALL(prctl, PR_GET_NAME, body.name);
	return body;
}

/* A thread can free until its last instruction, so only the kernel knows that it has ended. */
static struct ring_writer *reuse_writer(pid_t tid)
{
	const uint32_t count = image.channel->ring_count;

	for (uint32_t try = 0; try < count && try < REUSE_TRIES; try++) {
		struct ring_writer *writer = image.writers[image.next_reused++ % count % MAX_RINGS];
		pid_t owner = writer ? writer->tid : 0;

		if (owner && SYSCALL(tgkill, image.pid, owner, 0) == -ESRCH &&
		    atomic_compare_exchange_strong(&writer->tid, &owner, tid))
			return writer;
	}
	return NULL;
}

static struct ring_writer *new_writer(pid_t tid)
{
	const uint32_t index = image.channel->ring_count++;
	uint8_t *ring = index < library.settings.ring_limit
				? channel_map_ring(image.channel, image.channel->bytes, index)
				: NULL;
	struct ring_writer *writer = ring ? map_private(sizeof(*writer)) : NULL;

	if (!writer)
		return NULL;
	SYSCALL(madvise, writer, sizeof(*writer), MADV_WIPEONFORK);
	if (index)
		image.has_threads = true;
	writer->ring = ring;
	writer->ends = &image.channel->rings[index];
	writer->tid = tid;
	image.writers[index] = writer;
	return writer;
}

static struct ring_writer *claim_writer(uint64_t sp)
{
	/* A vfork's child may be the first to allocate on its parent's thread. */
	const bool is_own_thread = SYSCALL(getpid) == image.pid;
	const struct thread_body body = describe_thread();
	const pid_t tid = is_own_thread && (pid_t)body.tid > 0 ? (pid_t)body.tid : 0;

	thread.has_no_writer = true;

	struct ring_writer *writer = reuse_writer(tid) ?: new_writer(tid);

	if (!writer)
		return NULL;
	writer->busy_sp = sp;
	walker_start(&writer->walker);
	writer->python_search = (struct python_search){ 0 };
	thread.writer = writer;
	thread.has_no_writer = false;
	writer_put(writer, RECORD_THREAD_BEGAN, &body);
	if (library.set_key)
		library.set_key(library.exit_key, writer);
	return writer;
}

struct ring_writer *writer_acquire_slowly(uint64_t sp)
{
	struct ring_writer *writer = thread.writer;

	if (!writer || !writer->ring) {
		writer = thread.has_no_writer ? NULL : claim_writer(sp);
	} else if (sp >= writer->busy_sp && walker_owns(&writer->walker, sp)) {
		/* A signal handler has jumped out of the hook that was writing. */
		writer->busy_sp = sp;
		writer->limit = writer->head = writer->ends->head;
		writer->walker.depth = 0;
	} else {
		writer = NULL;
	}
	if (!writer)
		image.channel->dropped_records++;
	return writer;
}

static uint32_t unread_bytes(const struct ring_writer *writer)
{
	return writer->head - writer->ends->tail;
}

static bool await_reader(struct ring_writer *writer, uint32_t most_unread_bytes)
{
	struct reply_timeout timeout = { 0 };
	const uint64_t start = ticks_now();

	while (unread_bytes(writer) > most_unread_bytes && timeout_has_time_left(&timeout)) {
		writer->ends->is_waiting = true;

		const uint32_t tail = writer->ends->tail;

		client_wake_heaptap();
		if (writer->head - tail > most_unread_bytes)
			futex_wait(&writer->ends->tail, tail, WAIT_SLICE_NS);
	}
	writer->ends->is_waiting = false;
	image.channel->waited_ticks += ticks_now() - start;
	if (!heaptap_is_alive())
		image.state = IMAGE_UNCOUNTED;
	return unread_bytes(writer) <= most_unread_bytes;
}

void writer_flush(struct ring_writer *writer)
{
	await_reader(writer, 0);
}

static uint32_t smaller(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

bool writer_make_room(struct ring_writer *writer, uint32_t bytes)
{
	const uint32_t offset = writer->head % RING_BYTES;
	const uint32_t unread = unread_bytes(writer);
	/* A thread that heaptap easily keeps up with makes only a little of its ring resident. */
	const bool is_calm = offset >= STRIDE_BYTES && unread + bytes < STRIDE_BYTES / 8;
	const uint32_t skipped = is_calm || offset + bytes > RING_BYTES ? RING_BYTES - offset : 0;

	if (unread + skipped + bytes > RING_BYTES &&
	    !await_reader(writer, RING_BYTES - skipped - bytes)) {
		image.channel->dropped_records++;
		return false;
	}
	if (unread >= WAKING_BYTES)
		client_wake_heaptap();
	if (skipped) {
		((struct ring_record *)(writer->ring + offset))->kind = RECORD_WRAP;
		writer->head += skipped;
	}
	writer->limit = writer->head + smaller(smaller(RING_BYTES - writer->head % RING_BYTES,
						       RING_BYTES - unread_bytes(writer)),
					       bytes + STRIDE_BYTES);
	return true;
}

void write_and_wait(enum ring_record_kind kind, const void *body)
{
	struct ring_writer *writer = writer_acquire((uint64_t)__builtin_dwarf_cfa());

	if (!writer)
		return;
	writer_put(writer, kind, body);
	writer_flush(writer);
	writer_release(writer);
}
