/* Finds where a running jemalloc 5.2 or later keeps the size of each block, with no symbols. */
#pragma once

#include "bpf/shared.h"
#include "target/object.h"

/* code_mappings has the process's files, or just those with allocators. All 0 if it finds none. */
struct size_map jemalloc_find_size_map(pid_t pid, const GArray *code_mappings);
