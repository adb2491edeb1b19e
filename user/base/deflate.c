#include "base/deflate.h"

#include <libdeflate.h>

GByteArray *deflate_bytes(const void *bytes, size_t size, int level)
{
	struct libdeflate_compressor *deflater = libdeflate_alloc_compressor(level);

	if (!deflater)
		g_error("no memory for compression");

	const size_t room = libdeflate_zlib_compress_bound(deflater, size);
	uint8_t *packed = g_malloc(room);
	const size_t packed_size = libdeflate_zlib_compress(deflater, bytes, size, packed, room);

	libdeflate_free_compressor(deflater);
	return g_byte_array_new_take(packed, packed_size);
}
