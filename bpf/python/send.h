/* Sends the current thread's Python frames, ahead of the copy of its stack. */
#pragma once

#include "bpf/python/chain.h"
#include "bpf/record_head.h"
#include "bpf/threads.h"

/* Where the C library keeps a thread's id, counted from its pthread_t. */
#ifdef __TARGET_ARCH_arm64
#define GLIBC_TID_OFFSET 0xd0
#define MUSL_TID_OFFSET 0x20
#else
#define GLIBC_TID_OFFSET 0x2d0
#define MUSL_TID_OFFSET 0x30
#endif

#define STATES_PER_STEP 64
/* In place of a key or a frame's address. */
#define PYTHON_NO_ROOM 1

ARRAY(python_keys, struct python_key_set, PYTHON_KEY_SETS, 0);

struct python_memory {
	__u32 tid;
};

PYTHON_INLINE const void *python_view(struct python_memory *memory __attribute__((unused)),
				      void *buffer, __u64 address, __u32 bytes)
{
	/* A failed read leaves zeros, which spares the verifier a branch. */
	bpf_probe_read_user(buffer, bytes, (void *)address);
	return buffer;
}

PYTHON_INLINE bool python_is_own_thread(struct python_memory *memory, __u64 pthread)
{
	return (__u32)python_int(memory, pthread + GLIBC_TID_OFFSET) == memory->tid ||
	       (__u32)python_int(memory, pthread + MUSL_TID_OFFSET) == memory->tid;
}

/* A page that is not resident cannot be read from here. User space then reads the text. */
static __always_inline void copy_text(const struct python_layout *layout, struct python_code *code,
				      enum python_text_kind kind, void *place, const __u64 room)
{
	struct python_text *text = &code->texts[kind];

	python_find_text(NULL, layout, code->address, kind, text);

	__u64 bytes = text->bytes;

	asm volatile("" : "+r"(bytes));
	if (bytes > room || (int)bpf_probe_read_user(place, bytes, (void *)text->address))
		text->width = 0;
}

static __always_inline bool send_code_of_size(const struct context *context, __u64 key,
					      __u64 address, const __u64 line_room)
{
	const struct python_layout *layout = &context->image->python.layout;
	struct python_code_record *record =
		bpf_ringbuf_reserve(&ring, sizeof(*record) + line_room, 0);

	if (!record)
		return false;
	fill_head(&record->head, context->thread, label(RECORD_PYTHON_CODE, 0, 0), 0, line_room);
	python_describe(NULL, layout, key, address, &record->code);
	copy_text(layout, &record->code, PYTHON_NAME, record->code.name, PYTHON_NAME_BYTES);
	copy_text(layout, &record->code, PYTHON_FILE, record->code.file, PYTHON_FILE_BYTES);
	copy_text(layout, &record->code, PYTHON_LINES, record->code.lines, line_room);
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return true;
}

/* Returns the key, PYTHON_NO_ROOM, or 0 if there is no code object at the address. */
VERIFIED_ONCE __u64 send_python_code(__u64 key, __u64 address)
{
	struct context context;

	if (!find_context(&context) ||
	    !python_is_code(NULL, &context.image->python.layout, address))
		return 0;

	const __u64 lines =
		read_word(address + context.image->python.layout.code.texts[PYTHON_LINES]);
	const __u64 bytes = read_word(lines + PYTHON_OBJECT_LENGTH);
	const bool is_sent =
		bytes <= 512	? send_code_of_size(&context, key, address, 512)
		: bytes <= 8192 ? send_code_of_size(&context, key, address, 8192)
				: send_code_of_size(&context, key, address, PYTHON_LINES_BYTES);

	return is_sent ? key : PYTHON_NO_ROOM;
}

/* The tag keeps a fork's keys apart while it still has its parent's salt. */
VERIFIED_ONCE __u64 key_of_code(__u64 address)
{
	struct context context;

	if (!find_context(&context))
		return 0;

	const struct python_process *python = &context.image->python;

	return python_code_key(NULL, &context.thread->python_buffer, &python->layout,
			       python->salt << 16 | context.image->tag, address);
}

/* As send_python_code(), for a code object that may have been described already. */
VERIFIED_ONCE __u64 described_key(__u64 key, __u64 address)
{
	struct python_key_set *set = array_at(&python_keys, key % PYTHON_KEY_SETS);

	if (!set || python_set_has(set, key))
		return key;

	const __u64 outcome = send_python_code(key, address);

	if (outcome == key)
		python_set_add(set, key);
	return outcome;
}

/* Returns the frame to go on with, 0 at the end, or PYTHON_NO_ROOM. */
VERIFIED_ONCE __u64 send_some_python_frames(__u64 address, __u64 first)
{
	struct context context;

	if (!find_context(&context))
		return PYTHON_NO_ROOM;

	const struct python_layout *layout = &context.image->python.layout;
	struct python_frames_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);

	if (!record)
		return PYTHON_NO_ROOM;
	fill_head(&record->head, context.thread, label(RECORD_PYTHON_FRAMES, 0, 0), first, 0);
#pragma nounroll
	for (int i = 0; i < PYTHON_FRAMES_PER_RECORD && address > PYTHON_NO_ROOM; i++) {
		struct python_frame *frame = &record->frames[i];
		const struct python_links links = python_read_frame(
			NULL, &context.thread->python_buffer, layout, address, frame);

		if (links.code)
			frame->key = described_key(key_of_code(links.code), links.code);
		/* A corrupt link must not pass for a lack of room. */
		address = frame->key == PYTHON_NO_ROOM ? PYTHON_NO_ROOM
						       : python_next_frame(links, frame);
		if (address == PYTHON_NO_ROOM && frame->key != PYTHON_NO_ROOM)
			address++;
		record->head.size = i + 1;
	}
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return address;
}

VERIFIED_ONCE __u64 try_some_states(__u64 state)
{
	struct context context;

	if (!find_context(&context))
		return 0;
#pragma nounroll
	for (int i = 0; i < STATES_PER_STEP && state; i++)
		state = python_try_state(&(struct python_memory){ context.thread->tid },
					 &context.image->python.layout, state,
					 &context.thread->python);
	return state;
}

/* The thread's innermost frame in this interpreter, or 0. */
VERIFIED_ONCE __u64 search_interpreter(__u64 interpreter)
{
	struct context context;

	if (!find_context(&context))
		return 0;

	const struct python_layout *layout = &context.image->python.layout;
	__u64 state = read_word(interpreter + layout->interpreter.first_thread);

#pragma nounroll
	for (int i = 0; i < PYTHON_MAX_THREADS / STATES_PER_STEP && state; i++)
		state = try_some_states(state);
	return python_remembered_frame(&(struct python_memory){ context.thread->tid }, layout,
				       &context.thread->python);
}

static __always_inline __u64 find_python_frame(const struct context *context)
{
	const struct python_process *python = &context->image->python;
	struct python_memory memory = { context->thread->tid };
	__u64 frame = python_remembered_frame(&memory, &python->layout, &context->thread->python);

	if (frame || !python_search_is_due(&memory, python, &context->thread->python))
		return frame;

	__u64 interpreter = python_first_interpreter(&memory, python);

#pragma nounroll
	for (int i = 0; i < PYTHON_MAX_INTERPRETERS && interpreter && !frame; i++) {
		frame = search_interpreter(interpreter);
		interpreter = read_word(interpreter + python->layout.interpreter.next);
	}
	return frame;
}

/* Returns RECORD_HAS_PYTHON, 0 if the thread runs no Python, or -1 if the ring has no room. */
VERIFIED_ONCE int send_python_frames(void)
{
	struct context context;
	__u64 frame = find_context(&context) ? find_python_frame(&context) : 0;

	if (frame <= PYTHON_NO_ROOM)
		return 0;
#pragma nounroll
	for (int i = 0; i < PYTHON_MAX_FRAMES && frame > PYTHON_NO_ROOM;
	     i += PYTHON_FRAMES_PER_RECORD)
		frame = send_some_python_frames(frame, i);
	return frame == PYTHON_NO_ROOM ? -1 : RECORD_HAS_PYTHON;
}
