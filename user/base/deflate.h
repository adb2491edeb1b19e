/* Compression of data that is in memory as a whole. */
#pragma once

#include <glib.h>

/* A new array that holds one zlib stream. Levels go from 1, the fastest, to 12. */
GByteArray *deflate_bytes(const void *bytes, size_t size, int level);
/* Unpacks a zlib stream to exactly `size` bytes. Returns the packed bytes used, or else 0. */
size_t inflate_bytes(const void *packed, size_t packed_size, void *bytes, size_t size);
