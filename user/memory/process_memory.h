/*
 * The one reader of a process's memory: its mappings and resident pages as they were when it was
 * opened, and its bytes as they are now. Only resident pages are read, so RSS stays as it is.
 * A core file is read through it too.
 */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"
#include "memory/pages.h"
#include "memory/request.h"
#include "target/object.h"

/* No reading is given up for less. */
#define NEGLIGIBLE_BYTES (2 * MIB)

/* The programs and libraries of a process. Keep them past its memory with g_rc_box_acquire(). */
struct process_files {
	GArray *code; /* struct code_mapping, by address; empty if the process has gone */
	struct object_cache *objects;
	struct target_root *root; /* where their debug files are, or NULL */
};

struct process_memory {
	struct memory_request request;
	struct process_status status; /* at the start */
	struct core_file *core;	      /* NULL for a live process */
	uint16_t machine;	      /* EM_X86_64 or EM_AARCH64 */
	struct smaps smaps;
	struct page_table pages;
	int fd; /* -1 if we may count the process's pages, but not read them */
	int pagemap_fd;
	GThread *owner;	      /* which opened it, and alone checks the limits and shows progress */
	uint64_t deadline_ns; /* on the owner's CPU clock, or 0 */
	_Atomic uint64_t reads;
	uint64_t max_reads;
	uint64_t next_room_check_ns; /* when to measure heaptap's own memory again */
	bool is_over_limit;	     /* max_own_bytes has stopped the reading */
	_Atomic uint64_t bytes_read; /* for progress: each read counts as a page at least */
	struct process_files *files; /* once they have been asked for */
	GArray *kernel_values;	     /* likewise */
	bool has_claimed_stacks;
	uint64_t unjoined_threads; /* counted as the stacks are claimed */
	uint64_t unjoined_stack_bytes;
	atomic_bool has_stopped; /* by a cancellation or a limit: every read fails */
	atomic_bool met_swap;	 /* a read failed because its page was swapped out */
};

struct error *process_memory_open(const struct memory_request *request, uint64_t deadline_ns,
				  struct process_memory **out);
/*
 * For a few reads, without the cost of listing mappings and pages. Every read fails if the process
 * is gone or not ours to read, and so do all past a fixed number.
 */
struct process_memory *process_memory_open_unlisted(pid_t pid);
void process_memory_close(struct process_memory *memory);
DEFINE_AUTO(process_memory, process_memory_close)

/* The error, with errnum ENOMEM, of a reading that needs more than max_own_bytes. */
struct error *process_memory_limit_error(const struct memory_request *request);

struct process_files *process_memory_files(struct process_memory *memory);
void process_files_release(struct process_files *files);

/* Reads all of the bytes or fails. Several threads may read at once. */
bool process_memory_read(struct process_memory *memory, uint64_t address, void *buffer,
			 size_t size);
/* 0 if the word is not aligned, or cannot be read. */
uint64_t process_memory_word(struct process_memory *memory, uint64_t address);

/* Checks the request's limits now. For the thread that opened the memory. */
bool process_memory_must_stop(struct process_memory *memory);
/* Once the process has exited or called exec, nothing that was read can be trusted. */
bool process_memory_is_stale(const struct process_memory *memory);

/* Whether this many bytes, which may or may not be heap, are too many for a ledger. */
bool process_memory_is_too_doubtful(const struct process_memory *memory, uint64_t bytes);
