/* The registers and stack pointers of a process's threads, taken without disturbing them. */
#pragma once

#include "memory/process_memory.h"
#include "memory/threads/sample.h"

struct thread_reader;

/*
 * With `stops`, the process stays stopped until the reader is freed. A core has its own threads.
 * `held` is NULL, or has the samples of threads that the caller keeps from running.
 */
struct error *thread_reader_new(const struct memory_request *request, bool stops,
				const GArray *held, struct thread_reader **out);
void thread_reader_free(struct thread_reader *reader);
DEFINE_AUTO(thread_reader, thread_reader_free)

/* A new array of struct thread_sample. Called up to a hundred times in a scan. */
GArray *thread_reader_sample(struct thread_reader *reader);
/* Whether no thread has run any of the program's code since the reader was made. */
bool thread_reader_was_still(struct thread_reader *reader);
