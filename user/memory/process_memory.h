/*
 * One look at a running process: its mappings and resident pages as they were at the start, and
 * its bytes as they are now. Only resident pages are read, so the process's RSS stays as it is.
 */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"
#include "memory/pages.h"
#include "memory/request.h"

/* No reading is given up for less. */
#define NEGLIGIBLE_BYTES (2 * MIB)

struct process_memory {
	const struct memory_request *request;
	struct process_status status; /* at the start */
	struct smaps smaps;
	struct page_table pages;
	int fd; /* -1 if we may count the process's pages, but not read them */
	int pagemap_fd;
	uint64_t deadline_ns; /* on this thread's CPU clock, or 0 */
	uint64_t reads;
	uint64_t bytes_read; /* for progress: each read counts as a page at least */
	bool has_stopped;    /* it was cancelled or ran out of time: every read fails */
	bool met_swap;	     /* a read failed because its page was swapped out */
};

struct error *process_memory_open(const struct memory_request *request, uint64_t deadline_ns,
				  struct process_memory **out);
void process_memory_close(struct process_memory *memory);
DEFINE_AUTO(process_memory, process_memory_close)

/* All of it or nothing. */
bool process_memory_read(struct process_memory *memory, uint64_t address, void *buffer,
			 size_t size);

/* Once the process has exited or called exec, nothing that was read can be trusted. */
bool process_memory_is_stale(const struct process_memory *memory);

/* Whether so much that may or may not be heap is too much for a ledger. */
bool process_memory_is_too_doubtful(const struct process_memory *memory, uint64_t bytes);
