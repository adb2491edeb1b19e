/* Allocators also map memory where no probed call is seen to be under way. */
#pragma once

#include "heap/map_table.h"
#include "heap/recording.h"

/* Sets call->by_allocator if the return address `caller` is in an allocator's own code. */
void allocator_code_judge(const struct image *image, uint64_t caller, struct map_call *call);
