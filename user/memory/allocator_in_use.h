/* Which allocator serves a running process, without a call being traced. */
#pragma once

#include "base/error.h"
#include "bpf/shared.h"

/* code_mappings is what object_cache_scan() gave for it. */
enum allocator allocator_in_use(pid_t pid, const GArray *code_mappings);

/* For a reading's request: it is ALLOCATOR_NONE if a file that we cannot read may be the one. */
struct error *memory_find_allocator(pid_t pid, enum allocator *allocator);
