#include "memory/scan/python/references.h"

#include "memory/scan/chunk_links.h"

struct python_object python_object_in(uint64_t start, const uint64_t *words, uint64_t word_count,
				      struct python_type type)
{
	const uint64_t address = start + type.header_words * WORD_BYTES;
	const uint64_t length_word = type.header_words + PYTHON_OBJECT_WORDS;
	const uint64_t items = length_word < word_count ? words[length_word] : 0;
	/* A generator has items, but no count of them. */
	const bool has_known_end =
		type.fixed_bytes && (!type.item_bytes || (items && items <= UINT32_MAX));

	return (struct python_object){
		{ address - (type.is_collected ? PYTHON_LINK_WORDS * WORD_BYTES : 0), address },
		has_known_end ? address + type.fixed_bytes + items * type.item_bytes : UINT64_MAX
	};
}

static bool may_point_to_object(const struct pointer_stream *stream, struct found_pointer pointer)
{
	const uint64_t value = stream->words[pointer.word];

	for (unsigned words = 0; words <= PYTHON_MAX_HEADER_WORDS; words += PYTHON_LINK_WORDS)
		if (pointer_stream_resolve(stream, value - words * WORD_BYTES) ==
		    edge_block(pointer.edge))
			return !words || !may_be_chunk_address(stream, value);
	return false;
}

static uint64_t address_of(const struct pointer_stream *stream, size_t pointer)
{
	return stream->window.start + stream->pointers[pointer].word * WORD_BYTES;
}

size_t python_sort_out_pointers(struct pointer_stream *stream, size_t first,
				struct address_range block, struct python_object object)
{
	size_t end = first;

	while (end < stream->pointer_count && address_of(stream, end) < block.end)
		end++;

	size_t kept = end;

	for (size_t i = end; i-- > first && address_of(stream, i) >= block.start;) {
		const struct found_pointer pointer = stream->pointers[i];
		const uint64_t address = address_of(stream, i);
		const bool is_reference = object.fields_end ? address < object.fields_end
							    : may_point_to_object(stream, pointer);

		/* The collector's lists would make each object hold all the others. */
		if (address < object.links.start || address >= object.links.end)
			stream->pointers[--kept] = (struct found_pointer){
				pointer.word,
				edge_block(pointer.edge) | (is_reference ? 0 : EDGE_IS_INTERIOR)
			};
	}
	return kept;
}
