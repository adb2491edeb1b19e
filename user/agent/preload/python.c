#include "agent/preload/python.h"

#include <pthread.h>
#include <string.h>

#include "agent/preload/readable.h"
#include "agent/preload/symbols.h"
#include "bpf/python/chain.h"

struct python_memory {
	struct ring_writer *writer;
	uint64_t pages[2]; /* the last that were found readable: mostly a frame's and its code's */
};

#define NO_PAGE UINT64_MAX

/* A fork inherits the keys, but has a salt of its own. */
static struct python_key_set *_Atomic described;

HOT_INLINE void forget_pages(struct python_memory *memory)
{
	memory->pages[0] = memory->pages[1] = NO_PAGE;
}

HOT_INLINE bool can_read(struct python_memory *memory, uint64_t address, uint32_t bytes)
{
	const uint64_t page = address >> READABLE_PAGE_BITS;

	if (LIKELY((address + bytes - 1) >> READABLE_PAGE_BITS == page)) {
		if (page == memory->pages[0] || page == memory->pages[1])
			return true;
		if (LIKELY(can_read_quickly(memory->writer, address))) {
			memory->pages[1] = memory->pages[0];
			memory->pages[0] = page;
			return true;
		}
	}
	forget_pages(memory);
	return can_read_slowly(memory->writer, address, bytes);
}

PYTHON_INLINE const void *python_view(struct python_memory *memory,
				      void *buffer __attribute__((unused)), __u64 address,
				      __u32 bytes)
{
	return can_read(memory, address, bytes) ? (const void *)address : NULL;
}

PYTHON_INLINE bool python_is_own_thread(struct python_memory *memory __attribute__((unused)),
					__u64 pthread)
{
	return pthread == NEXT(pthread_self)();
}

bool python_start(void)
{
	const struct channel *channel = image.channel;
	const size_t bytes = PYTHON_KEY_SETS * sizeof(*described);

	if (described)
		return true;
	if (!channel->python.runtime || !readable_start())
		return false;

	struct python_key_set *sets = map_private(bytes);

	if (sets &&
	    !atomic_compare_exchange_strong(&described, &(struct python_key_set *){ NULL }, sets))
		SYSCALL(munmap, sets, bytes);
	readable_add(channel->python_data, channel->python_data_bytes);
	return described;
}

static uint64_t find_frame(struct python_memory *memory, const struct python_process *python)
{
	const struct python_layout *layout = &python->layout;
	struct python_search *search = &memory->writer->python_search;
	uint64_t frame = python_remembered_frame(memory, layout, search);

	if (LIKELY(frame) || !python_search_is_due(memory, python, search))
		return frame;

	uint64_t interpreter = python_first_interpreter(memory, python);

	for (int i = 0; i < PYTHON_MAX_INTERPRETERS && interpreter && !frame; i++) {
		uint64_t state =
			python_word(memory, interpreter + layout->interpreter.first_thread);

		for (int tries = 0; tries < PYTHON_MAX_THREADS && state; tries++)
			state = python_try_state(memory, layout, state, search);
		frame = python_remembered_frame(memory, layout, search);
		interpreter = python_word(memory, interpreter + layout->interpreter.next);
	}
	return frame;
}

enum description {
	DESCRIPTION_SENT,
	DESCRIPTION_CORRUPT,
	DESCRIPTION_DROPPED,
};

static __attribute__((noinline)) enum description describe(struct ring_writer *writer,
							   const struct python_layout *layout,
							   uint64_t key, uint64_t address)
{
	struct python_memory *memory = &(struct python_memory){ writer, { NO_PAGE, NO_PAGE } };
	struct python_text texts[PYTHON_TEXTS];
	bool is_sound = python_is_code(memory, layout, address);

	for (int kind = 0; kind < PYTHON_TEXTS && is_sound; kind++) {
		python_find_text(memory, layout, address, kind, &texts[kind]);
		is_sound = texts[kind].width;
	}
	if (!is_sound)
		return DESCRIPTION_CORRUPT;
	reading_end(writer); /* the ring may be full */

	struct python_code *code =
		writer_begin(writer, (struct ring_record){ .kind = RECORD_PYTHON_CODE }, NULL,
			     sizeof(*code) + (texts[PYTHON_LINES].bytes + 7) / 8 * 8);

	reading_begin(writer);
	forget_pages(memory);
	if (!code)
		return DESCRIPTION_DROPPED;

	uint8_t *const places[] = { code->name, code->file, code->lines };

	python_describe(memory, layout, key, address, code);
	for (int kind = 0; kind < PYTHON_TEXTS && is_sound; kind++) {
		code->texts[kind] = texts[kind];
		is_sound = can_read(memory, texts[kind].address, texts[kind].bytes);
		if (is_sound)
			memcpy(places[kind], (const void *)texts[kind].address, texts[kind].bytes);
	}
	if (!is_sound)
		code->key = 0;
	writer_publish(writer);
	return is_sound ? DESCRIPTION_SENT : DESCRIPTION_CORRUPT;
}

HOT_INLINE void put_frame(struct ring_writer *writer, int index, struct python_frame frame)
{
	struct python_frame *place = &writer->python_frames[index];

	if (place->key == frame.key && place->instruction == frame.instruction &&
	    place->flags == frame.flags)
		return;
	/* A signal handler may jump out of the hook at any point. */
	writer->has_unsent_python_frames = true;
	atomic_signal_fence(memory_order_seq_cst);
	*place = frame;
}

/* Fills the writer's frames. Returns their number, or -1 if a record was dropped. */
static int read_frames(struct ring_writer *writer)
{
	const struct python_process python = image.channel->python;
	const struct python_layout *layout = &python.layout;
	struct python_key_set *sets = described;
	struct python_memory memory = { writer, { NO_PAGE, NO_PAGE } };
	int count = 0;

	for (uint64_t address = find_frame(&memory, &python); address && count < PYTHON_MAX_FRAMES;
	     count++) {
		struct python_frame frame;
		const struct python_links links =
			python_read_frame(&memory, NULL, layout, address, &frame);
		const uint64_t code = links.code;

		if (code) {
			const uint64_t key =
				python_code_key(&memory, NULL, layout, python.salt, code);
			struct python_key_set *set = &sets[key % PYTHON_KEY_SETS];
			enum description outcome = DESCRIPTION_SENT;

			if (UNLIKELY(!python_set_has(set, key))) {
				outcome = describe(writer, layout, key, code);
				forget_pages(&memory);
				if (outcome == DESCRIPTION_SENT)
					python_set_add(set, key);
			}
			if (UNLIKELY(outcome == DESCRIPTION_DROPPED))
				return -1;
			frame.key = outcome == DESCRIPTION_SENT ? key : 0;
		}
		address = python_next_frame(links, &frame);
		put_frame(writer, count, frame);
	}
	return count;
}

bool python_put_frames(struct ring_writer *writer)
{
	if (UNLIKELY(!python_start()))
		return true;
	reading_begin(writer);

	const int count = read_frames(writer);

	reading_end(writer);
	if (count < 0)
		return false;
	/* heaptap keeps the last frames of each ring, and a line often allocates many times. */
	if ((uint32_t)count == writer->python_frame_count && !writer->has_unsent_python_frames)
		return true;
	writer->has_unsent_python_frames = true;

	const uint32_t bytes = count * sizeof(struct python_frame);
	void *place = writer_begin(writer, (struct ring_record){ .kind = RECORD_PYTHON_FRAMES },
				   NULL, bytes);

	if (!place)
		return false;
	memcpy(place, writer->python_frames, bytes);
	writer->python_frame_count = count;
	writer_publish(writer);
	writer->has_unsent_python_frames = false;
	return true;
}
