/* Where a search for pointers starts: everything outside the heap that may hold one. */
#pragma once

#include "memory/allocators/listing.h"
#include "memory/scan/threads.h"

/* A block that several roots lead to is credited to the one that comes first here. */
enum root_kind {
	ROOT_STATIC,	   /* a file's writable data */
	ROOT_THREAD_LOCAL, /* with the thread's descriptor */
	ROOT_STACK,
	ROOT_REGISTER,
	ROOT_KERNEL,  /* a value that the kernel keeps for the program, such as epoll's data */
	ROOT_MAPPING, /* any other memory */
	ROOT_KIND_COUNT,
};

struct root {
	enum root_kind kind;
	pid_t tid; /* of the thread that it belongs to, or 0 */
	/* Resident, and of whole words. Empty for ROOT_REGISTER and ROOT_KERNEL, which have a
	 * value. */
	struct address_range range;
	uint64_t value;
};

struct roots {
	GArray *all;	       /* struct root */
	bool lacks_registers;  /* of some thread */
	uint64_t unread_bytes; /* of roots or heap that are swapped out, or missing from a core */
	uint64_t pointer_mask; /* clears the tag that the processor ignores, as arm64's top byte */
};

/* threads is an array of struct thread_sample. */
void roots_find(struct process_memory *memory, const struct heap_listing *listing,
		const GArray *threads, struct roots *roots);
void roots_clear(struct roots *roots);
