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

size_t inflate_bytes(const void *packed, size_t packed_size, void *bytes, size_t size)
{
	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	size_t used = 0;

	if (inflater && libdeflate_zlib_decompress_ex(inflater, packed, packed_size, bytes, size,
						      &used, NULL) != LIBDEFLATE_SUCCESS)
		used = 0;
	libdeflate_free_decompressor(inflater);
	return used;
}
