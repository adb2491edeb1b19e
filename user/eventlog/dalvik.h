/* Dalvik's dvm_gc_info event: four 64-bit words, packed with 12-bit floating-point figures. */
#pragma once

#include "eventlog/payload.h"

#define GC_WORDS 4
#define GC_NAME_BYTES 5

enum gc_figure {
	GC_TIME_MS,
	GC_FREED_BYTES,
	GC_FREED_OBJECTS,
	GC_FOOTPRINT,
	GC_HARD_LIMIT,
	GC_LIVE_OBJECTS,
	GC_LIVE_BYTES,
	GC_SOFT_LIMIT,
	GC_ZYGOTE_FOOTPRINT,
	GC_ZYGOTE_HARD_LIMIT,
	GC_ZYGOTE_LIVE_OBJECTS,
	GC_ZYGOTE_LIVE_BYTES,
	GC_MALLOC_FOOTPRINT,
	GC_MALLOC_UORDBLKS,
	GC_EXTERNAL_LIMIT,
	GC_EXTERNAL_BYTES,
	GC_FIGURE_COUNT,
};

struct gc_info {
	char name[GC_NAME_BYTES + 1];
	uint64_t figures[GC_FIGURE_COUNT];
};

/* Rounds to within 1.6%, and saturates at about 128 GiB. */
uint16_t float12_encode(uint64_t value);
uint64_t float12_decode(uint16_t code);

/* Shortens the first word of a command line as Dalvik does. */
void gc_info_set_name(struct gc_info *info, const char *command);
void gc_info_encode(const struct gc_info *info, struct payload *payload);
struct gc_info gc_info_unpack(const uint64_t words[GC_WORDS]);
const char *gc_figure_name(enum gc_figure figure);
