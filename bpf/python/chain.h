/* Follows the current thread's chain of Python frames, for the probes and the preload library. */
#pragma once

#include "bpf/python/objects.h"

/* Whether a pthread_t is that of the current thread. */
PYTHON_INLINE bool python_is_own_thread(struct python_memory *memory, __u64 pthread);

#define PYTHON_MAX_INTERPRETERS 64
#define PYTHON_MAX_THREADS 4096
/*
 * A thread takes over a state that another thread has made, which leaves the list as it was.
 * Python's own threads do that after a call or two.
 */
#define PYTHON_EAGER_SEARCHES 8
#define PYTHON_CALLS_PER_SEARCH 64
#define PYTHON_OWNED_BY_GENERATOR 1
/* From 3.14, a frame's pointer to its code has flags. */
#define PYTHON_POINTER_FLAGS 3

/* The innermost frame of a thread's state, or 0. */
PYTHON_INLINE __u64 python_innermost_frame(struct python_memory *memory,
					   const struct python_layout *layout, __u64 state)
{
	const __u64 frame = python_word(memory, state + layout->thread.frame);

	return layout->thread.frame_in_call == PYTHON_ABSENT
		       ? frame
		       : python_word(memory, frame + layout->thread.frame_in_call);
}

PYTHON_INLINE bool python_is_own_state(struct python_memory *memory,
				       const struct python_layout *layout, __u64 state)
{
	return python_is_own_thread(memory, python_word(memory, state + layout->thread.pthread));
}

/* The thread's innermost frame by the state that was found last, or 0. */
PYTHON_INLINE __u64 python_remembered_frame(struct python_memory *memory,
					    const struct python_layout *layout,
					    const struct python_search *search)
{
	const __u64 state = ~search->inverted_state;

	return search->inverted_state && python_is_own_state(memory, layout, state)
		       ? python_innermost_frame(memory, layout, state)
		       : 0;
}

PYTHON_INLINE __u64 python_first_interpreter(struct python_memory *memory,
					     const struct python_process *python)
{
	return python_word(memory, python->runtime + python->layout.runtime.first_interpreter);
}

/* Spares a thread that runs no Python a search at every call. New states come first in the list. */
PYTHON_INLINE bool python_search_is_due(struct python_memory *memory,
					const struct python_process *python,
					struct python_search *search)
{
	const struct python_layout *layout = &python->layout;
	const __u64 newest = python_word(memory, python_first_interpreter(memory, python) +
							 layout->interpreter.first_thread);
	const __u32 serial = python_word(memory, newest + layout->thread.serial);

	search->calls = search->newest_serial == serial ? search->calls + 1 : 0;
	search->newest_serial = serial;
	return search->calls < PYTHON_EAGER_SEARCHES ||
	       search->calls % PYTHON_CALLS_PER_SEARCH == 0;
}

/*
 * One step of a search through an interpreter's states, which need not hold the GIL. Returns the
 * next state to try, or 0 once the thread's own has been found with a frame, or none is left.
 */
PYTHON_INLINE __u64 python_try_state(struct python_memory *memory,
				     const struct python_layout *layout, __u64 state,
				     struct python_search *search)
{
	if (python_is_own_state(memory, layout, state)) {
		search->inverted_state = ~state;
		if (python_innermost_frame(memory, layout, state))
			return 0;
	}
	return python_word(memory, state + layout->thread.next);
}

/* The addresses that a frame leads to. */
struct python_links {
	__u64 code; /* 0 if the frame is broken, or only marks a call from C */
	__u64 caller;
};

/* Fills in a frame but for its key. */
PYTHON_INLINE struct python_links python_read_frame(struct python_memory *memory,
						    struct python_buffer *buffer,
						    const struct python_layout *layout,
						    __u64 address, struct python_frame *frame)
{
	/* In every version, the last of the fields is the owner, or else the instruction. */
	const __u64 head_bytes = layout->frame.owner == PYTHON_ABSENT
					 ? layout->frame.instruction + 4
					 : layout->frame.owner + 1;
	const __u8 *head = python_head(memory, buffer, address, head_bytes);
	struct python_links links = { 0, 0 };
	__u32 flags = (__u32)address & ~PYTHON_FLAGS;

	*frame = (struct python_frame){ .flags = PYTHON_BROKEN };
	if (!head)
		return links;
	links.caller = PYTHON_FIELD(python_any_word, head, layout->frame.caller);
	if (layout->frame.owner == PYTHON_ABSENT) {
		flags |= PYTHON_ENDS_CALL;
	} else {
		const __u8 owner = PYTHON_FIELD(__u8, head, layout->frame.owner);

		if (owner >= layout->frame.first_marker_owner) {
			frame->flags = flags | PYTHON_ENDS_CALL;
			return links;
		}
		if (owner == PYTHON_OWNED_BY_GENERATOR)
			flags |= PYTHON_IN_GENERATOR;
		if (layout->frame.is_entry != PYTHON_ABSENT &&
		    PYTHON_FIELD(__u8, head, layout->frame.is_entry))
			flags |= PYTHON_ENDS_CALL;
	}

	const __u64 code =
		PYTHON_FIELD(python_any_word, head, layout->frame.code) & ~PYTHON_POINTER_FLAGS;
	const __s32 instruction = PYTHON_FIELD(python_any_int, head, layout->frame.instruction);

	/* The low half of a pointer gives the distance. Instructions take two bytes. */
	frame->instruction = layout->code.instructions == PYTHON_ABSENT
				     ? instruction
				     : (__s32)(instruction - code - layout->code.instructions) >> 1;
	frame->flags = code ? flags : PYTHON_BROKEN;
	links.code = code;
	return links;
}

/* The frame after one that has been read and given its key, or 0. */
PYTHON_INLINE __u64 python_next_frame(struct python_links links, struct python_frame *frame)
{
	if (links.code && !frame->key)
		frame->flags = PYTHON_BROKEN;
	return frame->flags & PYTHON_BROKEN ? 0 : links.caller;
}
