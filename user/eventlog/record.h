/* Records as `logcat -B` writes them: each a header, then its payload. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "eventlog/payload.h"

#define MAX_RECORD_BYTES 5120

struct record_origin {
	uint64_t unix_ns;
	int32_t pid;
	uint32_t tid;
};

struct record {
	struct record_origin origin;
	bool is_binary; /* false for a line of one of the text logs */
	size_t size;	/* of the payload */
	uint8_t payload[MAX_RECORD_BYTES];
};

void record_write(struct record_origin origin, const struct payload *payload, FILE *out);

/*
 * Reads the record at *offset, in any version of the header, and advances *offset past it.
 * Sets *at_end instead if the stream ends there.
 */
struct error *record_read(FILE *in, uint64_t *offset, struct record *record, bool *at_end);
