/*
 * Finds addresses that are not stored as plain pointers: with a tag in their top bytes, shifted up
 * by whole bytes, or misaligned in a packed struct. All of them are six bytes in a row somewhere.
 */
#pragma once

#include "memory/scan/pointer_stream.h"

#define MAX_DISGUISE_PATTERNS 8

/* Two neighbouring bytes that the addresses of a part of the set have in common. */
struct disguise_pattern {
	uint8_t position; /* of the first of them in an address */
	uint8_t bytes[2];
};

struct disguise_filter {
	size_t count; /* past MAX_DISGUISE_PATTERNS, every position is tried */
	struct disguise_pattern patterns[MAX_DISGUISE_PATTERNS];
};

void disguise_filter_init(struct disguise_filter *filter, const struct block_set *set);

typedef void disguise_visitor(uint64_t address, uint64_t pointer, void *context);

/* Visits those in the stream's window that lead to one of its target blocks. */
void disguise_search(const struct disguise_filter *filter, const struct pointer_stream *stream,
		     disguise_visitor *visit, void *context);
