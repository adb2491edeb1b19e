#include "memory/allocators/glibc/cached_chunks.h"

#include "base/each.h"

#define MAX_ATTEMPTS 4
#define BUSY_HEAD_CHUNKS 64

bool cache_list_follow(struct block_lister *lister, const struct cache_list *list,
		       enum link_style style, GArray *chunks)
{
	struct word_pair header, links;
	uint64_t length = 0, landmark = 0;

	for (uint64_t next = list->head; next; length++) {
		const uint64_t chunk = next - list->link_offset;

		if (length == list->length || chunk == landmark || chunk % CHUNK_ALIGNMENT ||
		    !word_cache_read(&lister->cache, chunk, &header) ||
		    !word_cache_read(&lister->cache, chunk + CHUNK_HEADER_BYTES, &links) ||
		    (list->chunk_bytes && (header.second & ~CHUNK_FLAGS) != list->chunk_bytes))
			return false;
		/* A cycle leads back to a landmark, since each is kept twice as long as the last.
		 */
		if (!(length & (length - 1)))
			landmark = chunk;
		if (chunks)
			g_array_append_val(chunks, chunk);
		next = decode_link(chunk, links.first, style);
	}
	return list->length == UNKNOWN_LENGTH || length == list->length;
}

bool cache_list_remove(struct block_lister *lister, const struct cache_list *list)
{
	if (!list->head)
		return !list->length || list->length == UNKNOWN_LENGTH;
	/* The last link is 0 in only one style. */
	if (!lister->style && cache_list_follow(lister, list, LINKS_SCRAMBLED, NULL))
		lister->style = LINKS_SCRAMBLED;

	g_autoptr(GArray) chunks = g_array_new(false, false, sizeof(uint64_t));
	const bool is_whole = cache_list_follow(lister, list, lister->style, chunks) &&
			      process_memory_word(lister->memory, list->head_address) == list->head;

	/* Once a chunk is handed out, a plain link may be the program's pointer to a live block. */
	if (!is_whole && lister->style != LINKS_SCRAMBLED)
		return false;
	FOR_EACH(const uint64_t, chunk, chunks)
		block_set_remove(lister->listing->blocks, *chunk + CHUNK_HEADER_BYTES);
	return is_whole;
}

static void remove_fastbin(struct block_lister *lister, const struct arena *arena, size_t bin)
{
	const uint64_t count_before = lister->listing->blocks->count;
	struct cache_list list = {
		.head_address = arena->address + offsetof(struct arena_head, fastbins) +
				bin * sizeof(uint64_t),
		.head = arena->state.head.fastbins[bin],
		.chunk_bytes = MIN_CHUNK_BYTES + bin * CHUNK_ALIGNMENT,
		.length = UNKNOWN_LENGTH,
	};

	/* The head of a busy list is soon reused. Past the first few chunks the list holds still.
	 */
	for (int attempt = 0; attempt < MAX_ATTEMPTS && !cache_list_remove(lister, &list);
	     attempt++) {
		lister->is_busy = true;
		if (count_before - lister->listing->blocks->count > BUSY_HEAD_CHUNKS)
			return;
		word_cache_reset(&lister->cache, true);
		list.head = process_memory_word(lister->memory, list.head_address);
	}
}

void remove_fastbins(struct block_lister *lister, const struct arena *arena)
{
	for (size_t bin = 0; bin < MAX_FASTBINS; bin++)
		remove_fastbin(lister, arena, bin);
}
