/* A few reads of a running process, for which a whole memory would be too slow. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"

struct peeker;

/* If the process is gone or not ours to read, every read fails. So do all past a fixed number. */
struct peeker *peeker_new(pid_t pid);
void peeker_free(struct peeker *peeker);
DEFINE_AUTO(peeker, peeker_free)

/* The bytes must lie on one page. Fails if that is not resident. */
bool peek(struct peeker *peeker, uint64_t address, void *buffer, size_t size);
/* 0 if it is not aligned, or cannot be read. */
uint64_t peek_word(struct peeker *peeker, uint64_t address);
