/* The words for a profile's enums, as JSON has them. A value out of range gives NULL. */
#pragma once

#include "profile/profile.h"

const char *allocator_name(enum allocator allocator);
const char *engine_name(enum engine_kind engine);
const char *origin_name(enum origin origin);
const char *ending_name(enum ending ending);
const char *stop_reason_name(enum stop_reason reason);
const char *trend_name(enum trend trend);
const char *doubt_name(enum doubt doubt);

struct loss_words {
	const char *key;
	const char *what; /* what was counted, to stand before ": COUNT" */
	const char *cure; /* a sentence, or NULL */
};

extern const struct loss_words loss_words[LOSS_COUNT];
