#include "memory/scan/in_transit.h"

#include "memory/allocators/word_scan.h"

/* Enough for the frames of one call into an allocator. */
#define ALLOCATOR_FRAME_BYTES (4 * KIB)

void doubt_blocks_in_transit(struct heap_snapshot *snapshot)
{
	struct heap_listing *listing = &snapshot->listing;
	g_autoptr(GArray) words = ranges_new();

	FOR_EACH(const struct thread_sample, thread, snapshot->threads) {
		if (!thread->may_be_in_allocator || !listing->handles->len)
			continue;

		struct word_scan stack = { .left = { round_down(thread->sp, WORD_BYTES),
						     thread->sp + ALLOCATOR_FRAME_BYTES } };

		for (uint32_t i = 0; i < thread->word_count; i++)
			ranges_add(words, thread->words[i], 1);
		while (thread->sp && word_scan_next(snapshot->memory, &stack))
			ranges_add(words, stack.word, 1);
	}
	ranges_merge(words);
	FOR_EACH(const struct block_handle, handle, listing->handles) {
		const struct address_range *word = ranges_from(words, handle->record.start);

		if (word && word->start < handle->record.end)
			ranges_add(listing->doubtful, handle->block.start,
				   handle->block.end - handle->block.start);
	}
	ranges_merge(listing->doubtful);
}
