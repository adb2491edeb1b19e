#pragma once

#include "base/error.h"

/* Unpacks a gzip or xz file into a file in memory. *fd is -1 for any other file. */
struct error *unpack_to_memory(const char *path, int *fd);
