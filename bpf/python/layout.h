/* CPython's frames, in the terms that the probes, the preload library and heaptap share. */
#pragma once

#include <linux/types.h>

/* A code object's texts. */
enum python_text_kind {
	PYTHON_NAME,
	PYTHON_FILE,
	PYTHON_LINES, /* the table from instructions to lines */
	PYTHON_TEXTS,
};

#define PYTHON_ABSENT 0xffff

/* Offsets in bytes. target/python/versions.c has them for each version. */
struct python_layout {
	struct {
		__u16 first_interpreter;
	} runtime;
	struct {
		__u16 next;
		__u16 first_thread;
	} interpreter;
	struct {
		__u16 next;
		__u16 pthread;
		__u16 serial;
		__u16 frame;
		__u16 frame_in_call; /* if present, `frame` leads to a record that has the frame */
	} thread;
	struct {
		__u16 caller;
		__u16 code;
		__u16 instruction; /* a pointer if code.instructions is present, or else an int */
		__u16 is_entry;	   /* whether C called the frame */
		__u16 owner;	   /* if absent, C called every frame */
		__u16 first_marker_owner; /* a value: such a frame only marks a call from C */
	} frame;
	struct {
		__u16 bytes; /* the size that its type declares */
		__u16 texts[PYTHON_TEXTS];
		__u16 first_line;
		__u16 instructions;
		__u16 first_traceable;
		__u16 serial;
	} code;
	struct {
		__u16 ascii;
		__u16 other;
	} characters; /* of a str */
};

/* What heaptap tells the code that reads a process's frames. */
struct python_process {
	__u64 runtime; /* the address of _PyRuntime; 0 unless the process is a known Python */
	__u64 salt;    /* of keys, so that a new salt has every code object described again */
	struct python_layout layout;
};

/* A probe pays for each read and hardly for its length, so nearby fields are read at once. */
#define PYTHON_HEAD_BYTES 128

/* Larger than a head, because the verifier must see that every offset fits. */
struct python_buffer {
	__u64 words[PYTHON_HEAD_BYTES / 8 + 1];
};

/* What a thread remembers of its last search for its own state. Starts zeroed. */
struct python_search {
	__u64 inverted_state; /* inverted, or a leak checker would take it for a reference */
	__u32 newest_serial;
	__u32 calls; /* without a frame, since the newest state was made */
};

enum python_frame_flag {
	PYTHON_ENDS_CALL = 1, /* the outermost frame of one call of the interpreter's loop */
	PYTHON_IN_GENERATOR = 2,
	PYTHON_BROKEN = 4, /* no frame: the chain could not be followed any further */
	PYTHON_FLAGS = 7,
};

struct python_frame {
	__u64 key; /* of its code object; 0 if it has none */
	__s32 instruction;
	__u32 flags; /* enum python_frame_flag, below the low bits of the frame's address */
};

#define PYTHON_MAX_FRAMES 2048
#define PYTHON_NAME_BYTES 256
#define PYTHON_FILE_BYTES 1024
#define PYTHON_LINES_BYTES (128 * 1024)

struct python_text {
	__u64 object;
	__u64 address; /* of the contents */
	__u32 bytes;
	__u32 width; /* of a character; 0 if the text could not be read */
};

/* A code object may be freed at any time, so it is described when a frame first refers to it. */
struct python_code {
	__u64 key;
	__u64 address;
	__s32 first_line;
	__s32 first_traceable;
	struct python_text texts[PYTHON_TEXTS];
	__u8 name[PYTHON_NAME_BYTES];
	__u8 file[PYTHON_FILE_BYTES];
	__u8 lines[];
};

/* A cache of the keys that have been described. A key that drops out is described again. */
#define PYTHON_KEY_SETS 8192
#define PYTHON_KEY_WAYS 4

struct python_key_set {
	__u64 keys[PYTHON_KEY_WAYS];
};

#define PYTHON_INLINE static inline __attribute__((always_inline))

PYTHON_INLINE __u64 python_mix(__u64 hash, __u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 32;
}

PYTHON_INLINE int python_set_has(const volatile struct python_key_set *set, __u64 key)
{
	for (int i = 0; i < PYTHON_KEY_WAYS; i++)
		if (set->keys[i] == key)
			return 1;
	return 0;
}

PYTHON_INLINE void python_set_add(volatile struct python_key_set *set, __u64 key)
{
	for (int i = PYTHON_KEY_WAYS - 1; i > 0; i--)
		set->keys[i] = set->keys[i - 1];
	set->keys[0] = key;
}
