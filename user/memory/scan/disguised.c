#include "memory/scan/disguised.h"

/* Below this, text and small numbers often look like an address, so only a block's start counts. */
#define MIN_DISTINCTIVE_ADDRESS (UINT64_C(1) << 40)

typedef uint8_t byte_vector __attribute__((vector_size(16), aligned(1)));
typedef uint64_t word_vector __attribute__((vector_size(16)));

/* The highest byte that is not zero is the rarest, so each pattern includes it. */
static struct disguise_pattern pattern_of(uint64_t address)
{
	const uint8_t position = CLAMP((g_bit_storage(address) - 1) / 8, 3, 4);

	return (struct disguise_pattern){
		position, { address >> 8 * position, address >> 8 * (position + 1) }
	};
}

void disguise_filter_init(struct disguise_filter *filter, const struct block_set *set)
{
	filter->count = 0;
	FOR_EACH(const struct address_range, extent, set->extents)
		for (uint64_t zone = extent->start; zone < extent->end; zone += ZONE_BYTES) {
			const struct disguise_pattern pattern = pattern_of(zone | 1);
			size_t i = 0;

			while (i < filter->count &&
			       memcmp(&filter->patterns[i], &pattern, sizeof(pattern)) != 0)
				i++;
			filter->count = MAX(filter->count, i + 1);
			if (i == MAX_DISGUISE_PATTERNS)
				return;
			filter->patterns[i] = pattern;
		}
}

/* On x86-64 an address has 47 bits, which leaves 17 for a tag. */
static uint64_t address_mask(const struct pointer_stream *stream)
{
	return (stream->memory->machine == EM_X86_64 ? ADDRESS_LIMIT / 2 : ADDRESS_LIMIT) - 1;
}

static inline void try_offset(const struct pointer_stream *stream, size_t offset,
			      disguise_visitor *visit, void *context)
{
	uint64_t word;
	bool is_start;

	memcpy(&word, (const uint8_t *)stream->words + offset, sizeof(word));

	const uint64_t pointer = word & address_mask(stream);
	const bool is_plain = offset % WORD_BYTES == 0 && (word & stream->pointer_mask) == pointer;

	if (!is_plain && block_set_find(stream->targets, pointer, &is_start) != NO_BLOCK &&
	    (is_start || pointer >= MIN_DISTINCTIVE_ADDRESS))
		visit(stream->window.start + offset, pointer, context);
}

static void search_pattern(struct disguise_pattern pattern, const struct pointer_stream *stream,
			   disguise_visitor *visit, void *context)
{
	const uint8_t *bytes = (const uint8_t *)stream->words + pattern.position;
	const size_t size = stream->window.end - stream->window.start;
	const uint8_t high_mask = address_mask(stream) >> 8 * (pattern.position + 1);

	for (size_t at = 0; at < size; at += sizeof(byte_vector)) {
		const word_vector matches =
			(word_vector)((*(const byte_vector *)(bytes + at) == pattern.bytes[0]) &
				      ((*(const byte_vector *)(bytes + at + 1) & high_mask) ==
				       pattern.bytes[1]));

		if (!(matches[0] | matches[1]))
			continue;
		for (size_t half = 0; half < 2; half++)
			for (uint64_t left = matches[half] & UINT64_C(0x0101010101010101); left;
			     left &= left - 1)
				try_offset(stream, at + 8 * half + __builtin_ctzll(left) / 8, visit,
					   context);
	}
}

void disguise_search(const struct disguise_filter *filter, const struct pointer_stream *stream,
		     disguise_visitor *visit, void *context)
{
	const bool has_patterns = filter->count <= MAX_DISGUISE_PATTERNS;

	for (size_t i = 0; has_patterns && i < filter->count; i++)
		search_pattern(filter->patterns[i], stream, visit, context);
	for (size_t i = 0; !has_patterns && i < stream->window.end - stream->window.start; i++)
		try_offset(stream, i, visit, context);
}
