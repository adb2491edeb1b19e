/* Which allocator serves a process. Every command and both engines take their answer from here. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "bpf/shared.h"
#include "memory/request.h"

/* code_mappings has the process's files, or just those with allocators. */
enum allocator allocator_in_use(pid_t pid, const GArray *code_mappings);

/* The same for a process that is not traced: ALLOCATOR_NONE if an unreadable file may decide. */
struct error *allocator_of_process(pid_t pid, enum allocator *allocator);
/* The same for the request's core. Sets the request's allocator. */
struct error *allocator_of_core(struct memory_request *request);
/* For a process without an allocator, whose user must be sent to Go's tools. */
bool process_has_go(pid_t pid);

/*
 * Given a bit for each allocator that has been called. The C library's may be used a little beside
 * any other, and the others come later in the enum.
 */
static inline enum allocator allocator_among_called(uint32_t allocators)
{
	return allocators ? g_bit_storage(allocators) - 1 : ALLOCATOR_NONE;
}
