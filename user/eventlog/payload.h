/* The payload of an event in Android's binary log: a tag, then one value. All is little-endian. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LOG_ID_EVENTS 2

enum event_tag {
	TAG_DALVIK_GC = 20001,
	TAG_DALVIK_MADVISE = 20002,
	TAG_DALVIK_LOCK = 20003,
	TAG_HEAP = 1740001,
	TAG_MADVISE = 1740002,
	TAG_LOCK_WAIT = 1740003,
};

enum value_type {
	VALUE_INT,
	VALUE_LONG,
	VALUE_STRING,
	VALUE_LIST,
	VALUE_FLOAT,
};

#define MAX_PAYLOAD_STRING_BYTES 128

/* Has room for the largest of our events; Android allows 4068 bytes. */
struct payload {
	size_t size;
	uint8_t bytes[512];
};

void payload_start(struct payload *payload, uint32_t tag);
/* The next `count` values are the list's. */
void payload_add_list(struct payload *payload, uint8_t count);
void payload_add_int(struct payload *payload, int32_t value);
void payload_add_long(struct payload *payload, int64_t value);
/* Makes the text printable, and shortens it to whole characters if it is too long. */
void payload_add_string(struct payload *payload, const char *text);
