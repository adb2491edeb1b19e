#include "memory/allocators/glibc/cached_chunks.h"

#include "base/each.h"

#define MAX_ATTEMPTS 4
#define BUSY_HEAD_CHUNKS 64

static bool read_link(struct block_lister *lister, const struct cache_list *list, uint64_t chunk,
		      uint64_t *link)
{
	struct word_pair header, links;

	if (!word_cache_read(&lister->cache, chunk, &header) ||
	    !word_cache_read(&lister->cache, chunk + CHUNK_HEADER_BYTES, &links))
		return false;
	*link = links.first;
	return !list->chunk_bytes || (header.second & ~CHUNK_FLAGS) == list->chunk_bytes;
}

/* A long list in random order costs a system call for each link. One pass copies all of them. */
static bool find_copied_link(struct block_lister *lister, const struct cache_list *list,
			     uint64_t chunk, uint64_t *link)
{
	if (!lister->links && lister->cache.cost < lister->cost_to_copy_links)
		return false;
	if (!lister->links) {
		lister->links = g_new(uint64_t, lister->linked->count + 1);
		word_cache_reset(&lister->cache, false);
		FOR_EACH_BLOCK(block, lister->linked)
			lister->links[block.number] =
				word_cache_word(&lister->cache, block.range.start);
	}

	const uint64_t block = chunk + CHUNK_HEADER_BYTES;
	const uint32_t number = block_set_find(lister->linked, block, NULL);

	if (number == NO_BLOCK)
		return false;
	*link = lister->links[number];
	return block_set_size_at(lister->listing->blocks, block) + WORD_BYTES == list->chunk_bytes;
}

bool cache_list_follow(struct block_lister *lister, const struct cache_list *list,
		       enum link_style style, GArray *chunks)
{
	uint64_t link, length = 0, landmark = 0;

	for (uint64_t next = list->head; next; length++) {
		const uint64_t chunk = next - list->link_offset;

		if (length == list->length || chunk == landmark || chunk % CHUNK_ALIGNMENT ||
		    !((length > BUSY_HEAD_CHUNKS && find_copied_link(lister, list, chunk, &link)) ||
		      read_link(lister, list, chunk, &link)))
			return false;
		/* A cycle leads back to a landmark, since each is kept twice as long as the last.
		 */
		if (!(length & (length - 1)))
			landmark = chunk;
		if (chunks)
			g_array_append_val(chunks, chunk);
		next = decode_link(chunk, link, style);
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
