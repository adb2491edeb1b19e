/* Lets a scan use the code that reads CPython's frames and texts for the engines. */
#pragma once

#include "bpf/python/chain.h"
#include "memory/process_memory.h"

struct python_memory {
	struct process_memory *process;
};

PYTHON_INLINE const void *python_view(struct python_memory *memory, void *buffer, __u64 address,
				      __u32 bytes)
{
	return process_memory_read(memory->process, address, buffer, bytes) ? buffer : NULL;
}

/* A scan wants the frames of every thread. */
PYTHON_INLINE bool python_is_own_thread(G_GNUC_UNUSED struct python_memory *memory,
					G_GNUC_UNUSED __u64 pthread)
{
	return true;
}
