/* The allocators in an image's code, and which of them a preloaded library can hook. */
#pragma once

#include "agent/shared/channel.h"
#include "profile/profile.h"
#include "target/allocator.h"

/* Whether the mapping, which may be NULL, is of a library with an allocator other than libc's. */
bool holds_allocator(const struct code_mapping *mapping);

/* Lists the entry points to hook. Counts as a loss each file that has some that cannot be. */
void allocators_publish(struct profile *profile, const GArray *mappings, struct channel *channel);
/* Counts as a loss an allocator that is loaded later, such as the second libc of dlmopen(). */
void allocators_check_late(struct profile *profile, const struct code_mapping *mapping);
