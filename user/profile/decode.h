/* Turns the inflated body of a profile file into a profile, trusting none of it. */
#pragma once

#include "base/error.h"
#include "profile/profile.h"

/* Fails rather than build a profile that, with its stacks spelt out, needs over max_bytes. */
struct error *profile_decode(const uint8_t *body, size_t size, uint64_t max_bytes,
			     struct profile **out);
