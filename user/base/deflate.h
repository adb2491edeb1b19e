/* Compression of data that is in memory as a whole. */
#pragma once

#include <glib.h>

/* A new array that holds one zlib stream. Levels go from 1, the fastest, to 12. */
GByteArray *deflate_bytes(const void *bytes, size_t size, int level);
