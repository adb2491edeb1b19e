/*
 * Reads CPython's code objects and their texts. The probes, the preload library and heaptap each
 * compile this file with their own python_view(). No pointer is trusted.
 */
#pragma once

#include <stdbool.h>

#include "bpf/python/layout.h"

struct python_memory;

/* The bytes at an address, in place or in the buffer, until the next call; or NULL. */
PYTHON_INLINE const void *python_view(struct python_memory *memory, void *buffer, __u64 address,
				      __u32 bytes);

/* These are the same in every version. */
enum {
	PYTHON_OBJECT_TYPE = 8,
	PYTHON_OBJECT_LENGTH = 16,
	PYTHON_TYPE_BYTES = 32,
	PYTHON_TYPE_FLAGS = 168,
	PYTHON_TYPE_IS_BYTES = 1 << 27,
	PYTHON_TYPE_IS_STR = 1 << 28,
	PYTHON_BYTES_CONTENTS = 32,
	PYTHON_STR_STATE = 32,
	PYTHON_STR_WIDTH_SHIFT = 2,
	PYTHON_STR_IS_COMPACT = 1 << 5,
	PYTHON_STR_IS_ASCII = 1 << 6,
};

/* What identifies a code object lies between here and the pointer to its table of lines. */
#define PYTHON_CODE_HEAD_START 32
#define PYTHON_HASHED_WORDS 8

#ifdef __bpf__
typedef __u64 python_any_word; /* always in a buffer, which is aligned */
typedef __s32 python_any_int;
#else
typedef __u64 __attribute__((aligned(1), may_alias)) python_any_word;
typedef __s32 __attribute__((aligned(1), may_alias)) python_any_int;
#endif

/* These three give 0 for what cannot be read. */
PYTHON_INLINE __u64 python_word(struct python_memory *memory, __u64 address)
{
	__u64 buffer;
	const python_any_word *word = python_view(memory, &buffer, address, sizeof(buffer));

	return word ? *word : 0;
}

PYTHON_INLINE __s32 python_int(struct python_memory *memory, __u64 address)
{
	__s32 buffer;
	const python_any_int *number = python_view(memory, &buffer, address, sizeof(buffer));

	return number ? *number : 0;
}

PYTHON_INLINE __u8 python_byte(struct python_memory *memory, __u64 address)
{
	__u8 buffer;
	const __u8 *byte = python_view(memory, &buffer, address, sizeof(buffer));

	return byte ? *byte : 0;
}

PYTHON_INLINE __u64 python_in_head(__u64 offset)
{
#ifdef __bpf__
	asm("" : "+r"(offset)); /* or the compiler drops the bound that the verifier needs */
	offset %= PYTHON_HEAD_BYTES;
#endif
	return offset;
}

/* As python_view(), of 1 to PYTHON_HEAD_BYTES bytes. */
PYTHON_INLINE const __u8 *python_head(struct python_memory *memory, struct python_buffer *buffer,
				      __u64 address, __u64 bytes)
{
	return python_view(memory, buffer, address, python_in_head(bytes - 1) + 1);
}

#define PYTHON_FIELD(type, head, offset) (*(const type *)((head) + python_in_head(offset)))

/* Of a text's length and its end, which is where generated names differ. */
PYTHON_INLINE __u64 python_text_hash(struct python_memory *memory, __u64 object, __u64 contents)
{
	const __u64 length = python_word(memory, object + PYTHON_OBJECT_LENGTH);
	__u64 last = length < 8 * PYTHON_HASHED_WORDS ? length / 8 : PYTHON_HASHED_WORDS - 1;

	asm("" : "+r"(last)); /* or the compiler drops the bound that the verifier needs */

	const __u64 count = last % PYTHON_HASHED_WORDS + 1;
	__u64 buffer[PYTHON_HASHED_WORDS] = { 0 };
	const python_any_word *end =
		python_view(memory, buffer, object + contents + length - 8 * count, 8 * count);
	__u64 hash = python_mix(object, length);

	/* The verifier cannot bound a loop that ends at `count`. */
#pragma GCC unroll 8
	for (__u64 i = 0; i < PYTHON_HASHED_WORDS; i++)
		if (end && i < count)
			hash = python_mix(hash, end[i]);
	return hash;
}

PYTHON_INLINE __u64 python_code_hash(struct python_memory *memory, struct python_buffer *buffer,
				     const struct python_layout *layout, __u64 code)
{
	const __u64 skipped = PYTHON_CODE_HEAD_START;
	const __u8 *head = python_head(memory, buffer, code + skipped,
				       layout->code.texts[PYTHON_LINES] + 8 - skipped);
	__u64 texts[PYTHON_TEXTS];

	if (!head)
		return 0;

	__u64 hash = PYTHON_FIELD(python_any_int, head, layout->code.first_line - skipped);

	for (int i = 0; i < PYTHON_TEXTS; i++)
		texts[i] = PYTHON_FIELD(python_any_word, head, layout->code.texts[i] - skipped);
	for (int i = 0; i < PYTHON_TEXTS; i++) {
		const __u64 contents =
			i == PYTHON_LINES ? PYTHON_BYTES_CONTENTS : layout->characters.ascii;

		hash = python_mix(hash, python_text_hash(memory, texts[i], contents));
	}
	return hash;
}

/*
 * Tells a code object from all others, also from one that had its address before. That takes a
 * look at its texts, unless the version numbers its code objects. Never 0.
 */
PYTHON_INLINE __u64 python_code_key(struct python_memory *memory, struct python_buffer *buffer,
				    const struct python_layout *layout, __u64 salt, __u64 code)
{
	const __u32 serial = layout->code.serial == PYTHON_ABSENT
				     ? 0
				     : python_int(memory, code + layout->code.serial);
	const __u64 identity = serial ?: python_code_hash(memory, buffer, layout, code);

	return python_mix(python_mix(salt, code), identity) | 1ULL << 63;
}

/* A freed object has a link to the next free block, or 0, where its count of references was. */
PYTHON_INLINE bool python_is_alive(__u64 references)
{
	return (__u32)references && !(__u16)(references >> 32);
}

PYTHON_INLINE bool python_is_code(struct python_memory *memory, const struct python_layout *layout,
				  __u64 address)
{
	const __u64 references = python_word(memory, address);
	const __u64 type = python_word(memory, address + PYTHON_OBJECT_TYPE);

	return python_is_alive(references) &&
	       python_word(memory, type + PYTHON_TYPE_BYTES) == layout->code.bytes;
}

PYTHON_INLINE __u32 python_text_room(enum python_text_kind kind)
{
	if (kind == PYTHON_LINES)
		return PYTHON_LINES_BYTES;
	return kind == PYTHON_NAME ? PYTHON_NAME_BYTES : PYTHON_FILE_BYTES;
}

/* Finds the contents of a str, or of the bytes of PYTHON_LINES. */
PYTHON_INLINE void python_find_contents(struct python_memory *memory,
					const struct python_layout *layout, __u64 object,
					enum python_text_kind kind, struct python_text *text)
{
	const __u64 type = python_word(memory, object + PYTHON_OBJECT_TYPE);
	const __u64 type_flags = python_word(memory, type + PYTHON_TYPE_FLAGS);
	__u64 contents = PYTHON_BYTES_CONTENTS;
	__u32 width = (type_flags & PYTHON_TYPE_IS_BYTES) != 0;

	if (kind != PYTHON_LINES) {
		const __u32 state = python_byte(memory, object + PYTHON_STR_STATE);
		const bool is_str =
			type_flags & PYTHON_TYPE_IS_STR && state & PYTHON_STR_IS_COMPACT;

		width = is_str ? state >> PYTHON_STR_WIDTH_SHIFT & 7 : 0;
		contents = state & PYTHON_STR_IS_ASCII ? layout->characters.ascii
						       : layout->characters.other;
	}

	const __u64 bytes = width * python_word(memory, object + PYTHON_OBJECT_LENGTH);

	text->object = object;
	text->address = object + contents;
	text->bytes = bytes < python_text_room(kind) ? bytes : python_text_room(kind);
	text->width = width;
}

/* The same for one of a code object's texts. */
PYTHON_INLINE void python_find_text(struct python_memory *memory,
				    const struct python_layout *layout, __u64 code,
				    enum python_text_kind kind, struct python_text *text)
{
	python_find_contents(memory, layout, python_word(memory, code + layout->code.texts[kind]),
			     kind, text);
}

/* Fills in all but the texts. */
PYTHON_INLINE void python_describe(struct python_memory *memory, const struct python_layout *layout,
				   __u64 key, __u64 address, struct python_code *code)
{
	code->key = key;
	code->address = address;
	code->first_line = python_int(memory, address + layout->code.first_line);
	code->first_traceable =
		layout->code.first_traceable == PYTHON_ABSENT
			? -1
			: python_int(memory, address + layout->code.first_traceable);
}
