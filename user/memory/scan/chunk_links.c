#include "memory/scan/chunk_links.h"

#include "memory/allocators/glibc/state.h"

bool may_be_chunk_address(const struct pointer_stream *stream, uint64_t pointer)
{
	return stream->memory->request.allocator == ALLOCATOR_GLIBC &&
	       pointer % CHUNK_ALIGNMENT == 0 &&
	       block_set_find(stream->targets, pointer + WORD_BYTES, NULL) == NO_BLOCK;
}

/* A chunk that is free, or has just been handed out, follows one that is in use. */
static bool is_chunk_size(uint64_t word)
{
	return (word & (WORD_BYTES | IS_MMAPPED | PREVIOUS_IN_USE)) == PREVIOUS_IN_USE &&
	       word > MIN_CHUNK_BYTES && word <= UINT32_MAX;
}

bool may_be_chunk_link(const struct pointer_stream *stream, struct found_pointer pointer)
{
	const uint32_t is_second = (stream->window.start / WORD_BYTES + pointer.word) % 2;

	if (pointer.word <= is_second || !may_be_chunk_address(stream, stream->words[pointer.word]))
		return false;

	const uint64_t *pair = &stream->words[pointer.word - is_second];

	/* A large chunk has a second pair. */
	return pair[0] && pair[1] && (pair[0] | pair[1]) % CHUNK_ALIGNMENT == 0 &&
	       (is_chunk_size(pair[-1]) || (pair - stream->words >= 3 && is_chunk_size(pair[-3])));
}
