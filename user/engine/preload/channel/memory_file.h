/* Files that have no name, so that nothing is left behind and no other user can open them. */
#pragma once

#include "base/error.h"

/* The library, sealed against every change. */
struct error *library_file_open(int *fd);

/* A file of zeros that nobody can shrink, with its start mapped. */
struct error *shared_memory_new(const char *name, size_t file_bytes, size_t mapped_bytes, int *fd,
				void **memory);
