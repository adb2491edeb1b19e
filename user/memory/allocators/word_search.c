#include "memory/allocators/word_search.h"

#include "base/each.h"
#include "memory/allocators/word_scan.h"

#define PIECE_BYTES (64 * KIB)
#define WINDOW_BYTES (SEARCH_WINDOW_WORDS * sizeof(uint64_t))

void word_search(struct process_memory *memory, struct address_range range, word_visitor *visit,
		 void *context)
{
	g_autofree uint64_t *words = g_malloc(PIECE_BYTES + WINDOW_BYTES);
	const struct page_run *run;

	while ((run = page_table_run_from(&memory->pages, range.start)) &&
	       MAX(range.start, run->range.start) < range.end && !memory->has_stopped) {
		const uint64_t start = MAX(range.start, run->range.start);
		const uint64_t size = MIN(MIN(range.end, run->range.end) - start, PIECE_BYTES);
		const size_t count = size / sizeof(*words);

		range.start = start + size;
		if (!process_memory_read(memory, start, words, size))
			continue;
		if (!process_memory_read(memory, range.start, words + count, WINDOW_BYTES))
			memset(words + count, 0, WINDOW_BYTES);
		for (size_t i = 0; i < count; i++)
			visit(context, start + i * sizeof(*words), words + i);
	}
}

void word_search_statics(struct process_memory *memory, word_visitor *visit, void *context)
{
	g_autoptr(GArray) statics = static_data_find(&memory->smaps, 0);

	FOR_EACH(const struct address_range, range, statics)
		word_search(memory, *range, visit, context);
}
