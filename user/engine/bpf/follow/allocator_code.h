/* Allocators also map memory where no probed call is seen to be under way. */
#pragma once

#include "heap/map_table.h"
#include "heap/recording.h"

/* Notes in the call what the address that it returns to tells of who made it. */
void allocator_code_judge(const struct image *image, uint64_t caller, struct map_call *call);
