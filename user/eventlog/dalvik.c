#include "eventlog/dalvik.h"

#include <glib.h>
#include <string.h>

#define FLOAT12_MAX 0xfff
#define MANTISSA_BITS 9
#define MANTISSA_LIMIT (1U << MANTISSA_BITS)
#define BITS_PER_EXPONENT_STEP 4

static const struct {
	const char *name;
	uint8_t word;
	uint8_t shift;
} layout[GC_FIGURE_COUNT] = {
	[GC_TIME_MS] = { "gc_time_ms", 0, 12 },
	[GC_FREED_BYTES] = { "freed_bytes", 0, 0 },
	[GC_FREED_OBJECTS] = { "freed_objects", 1, 48 },
	[GC_FOOTPRINT] = { "footprint", 1, 36 },
	[GC_HARD_LIMIT] = { "hard_limit", 1, 24 },
	[GC_LIVE_OBJECTS] = { "live_objects", 1, 12 },
	[GC_LIVE_BYTES] = { "live_bytes", 1, 0 },
	[GC_SOFT_LIMIT] = { "soft_limit", 2, 48 },
	[GC_ZYGOTE_FOOTPRINT] = { "zygote_footprint", 2, 36 },
	[GC_ZYGOTE_HARD_LIMIT] = { "zygote_hard_limit", 2, 24 },
	[GC_ZYGOTE_LIVE_OBJECTS] = { "zygote_live_objects", 2, 12 },
	[GC_ZYGOTE_LIVE_BYTES] = { "zygote_live_bytes", 2, 0 },
	[GC_MALLOC_FOOTPRINT] = { "malloc_footprint", 3, 36 },
	[GC_MALLOC_UORDBLKS] = { "uordblks", 3, 24 },
	[GC_EXTERNAL_LIMIT] = { "external_limit", 3, 12 },
	[GC_EXTERNAL_BYTES] = { "external_bytes", 3, 0 },
};

/* The top bits by which a reader tells the words apart. */
static const uint64_t markers[GC_WORDS] = { 0, UINT64_C(0x8) << 60, UINT64_C(0xc) << 60, 0 };

uint16_t float12_encode(uint64_t value)
{
	value = MIN(value, float12_decode(FLOAT12_MAX));
	for (unsigned exponent = 0;; exponent++) {
		const uint64_t step = UINT64_C(1) << (BITS_PER_EXPONENT_STEP * exponent);
		const uint64_t mantissa = (value + step / 2) / step;

		if (mantissa < MANTISSA_LIMIT)
			return exponent << MANTISSA_BITS | mantissa;
	}
}

uint64_t float12_decode(uint16_t code)
{
	return (uint64_t)(code % MANTISSA_LIMIT)
	       << (BITS_PER_EXPONENT_STEP * (code >> MANTISSA_BITS));
}

void gc_info_set_name(struct gc_info *info, const char *command)
{
	const size_t length = strcspn(command, " ");
	const char *separator = memrchr(command, '.', length) ?: memrchr(command, '/', length);
	const size_t tail = separator ? (size_t)(separator + 1 - command) : 0;
	const size_t taken = MIN(length, GC_NAME_BYTES);
	const char *name = command + MIN(tail, length - taken);

	memset(info->name, 0, sizeof(info->name));
	/* A byte beyond ASCII would set the top bit, and pass for another word's marker. */
	for (size_t i = 0; i < taken; i++)
		info->name[i] = g_ascii_isprint(name[i]) ? name[i] : '?';
}

static unsigned name_shift(int position)
{
	return 56 - 8 * position;
}

void gc_info_encode(const struct gc_info *info, struct payload *payload)
{
	uint64_t words[GC_WORDS];

	memcpy(words, markers, sizeof(markers));
	for (int i = 0; i < GC_NAME_BYTES; i++)
		words[0] |= (uint64_t)(uint8_t)info->name[i] << name_shift(i);
	for (int i = 0; i < GC_FIGURE_COUNT; i++)
		words[layout[i].word] |= (uint64_t)float12_encode(info->figures[i])
					 << layout[i].shift;

	payload_start(payload, TAG_DALVIK_GC);
	payload_add_list(payload, GC_WORDS);
	for (int i = 0; i < GC_WORDS; i++)
		payload_add_long(payload, (int64_t)words[i]);
}

struct gc_info gc_info_unpack(const uint64_t words[GC_WORDS])
{
	struct gc_info info = { 0 };

	for (int i = 0; i < GC_NAME_BYTES; i++)
		info.name[i] = (char)(words[0] >> name_shift(i));
	for (int i = 0; i < GC_FIGURE_COUNT; i++)
		info.figures[i] =
			float12_decode(words[layout[i].word] >> layout[i].shift & FLOAT12_MAX);
	return info;
}

const char *gc_figure_name(enum gc_figure figure)
{
	return layout[figure].name;
}
