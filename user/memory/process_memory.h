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

struct survey {
	const struct memory_request *request;
	struct process_status status; /* at the start */
	struct smaps smaps;
	struct page_table pages;
	int memory_fd; /* -1 if we may count the process's pages, but not read them */
	int pagemap_fd;
	uint64_t deadline_ns; /* on this thread's CPU clock, or 0 */
	uint64_t reads;
	uint64_t bytes_read; /* for progress: each read counts as a page at least */
	bool has_stopped;    /* it was cancelled or ran out of time: every read fails */
	bool met_swap;	     /* a read failed because its page was swapped out */
};

struct error *survey_start(const struct memory_request *request, uint64_t deadline_ns,
			   struct survey **out);
void survey_free(struct survey *survey);
DEFINE_AUTO(survey, survey_free)

/* All of it or nothing. */
bool survey_read(struct survey *survey, uint64_t address, void *buffer, size_t size);

/* Once the process has exited or called exec, nothing that was read can be trusted. */
bool survey_outlived_process(const struct survey *survey);

/* Whether so much that may or may not be heap is too much for a ledger. */
bool survey_is_too_doubtful(const struct survey *survey, uint64_t bytes);
