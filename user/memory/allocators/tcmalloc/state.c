/*
 * Finds tcmalloc's state by its contents. The table of size classes and the central lists have
 * telling numbers. A central list leads to a span, and the span's entry identifies the page map.
 */
#include "memory/allocators/tcmalloc/state.h"

#define ADDRESS_BITS 48
#define LARGEST_CLASS_BYTES (256 * KIB)
#define MIN_CLASSES 32
#define MIN_PAGE_SHIFT 12
/* After the lists come a few counters, and links to two other caches. */
#define CACHE_TAIL_BYTES 128
#define MAX_THREADS (1 << 20)

static bool read_classes(struct process_memory *memory, uint64_t address,
			 struct tcmalloc_state *state)
{
	const struct size_classes *classes = &state->classes;
	unsigned count = 1;

	if (!process_memory_read(memory, address, &state->classes, sizeof(*classes)))
		return false;
	while (count < MAX_CLASSES &&
	       classes->block_bytes[count] > classes->block_bytes[count - 1] &&
	       classes->block_bytes[count] % 8 == 0)
		count++;
	state->class_count = count;
	for (state->page_shift = MIN_PAGE_SHIFT; LARGEST_CLASS_BYTES >> state->page_shift;
	     state->page_shift++)
		if (classes->page_counts[count - 1] == LARGEST_CLASS_BYTES >> state->page_shift)
			return count >= MIN_CLASSES &&
			       classes->block_bytes[count - 1] == LARGEST_CLASS_BYTES;
	return false;
}

static bool find_classes(struct process_memory *memory, struct address_range statics,
			 struct tcmalloc_state *state)
{
	struct word_scan scan = { .left = statics };

	/* Classes 1 and 2 have 8 and 16 bytes. */
	while (word_scan_next(memory, &scan)) {
		const uint64_t table = scan.address - offsetof(struct size_classes, block_bytes[1]);

		if (scan.word == (8 | UINT64_C(16) << 32) && read_classes(memory, table, state))
			return true;
	}
	return false;
}

static uint64_t find_central_lists(struct word_cache *words, struct address_range statics,
				   unsigned class_count)
{
	struct word_scan scan = { .left = statics };

	while (word_scan_next(words->memory, &scan)) {
		const uint64_t first = scan.address - sizeof(struct central_list);
		unsigned size_class = 1;

		while (scan.word == 1 && size_class < class_count &&
		       word_cache_word(words, first + size_class * sizeof(struct central_list)) ==
			       size_class)
			size_class++;
		if (size_class == class_count)
			return first - offsetof(struct central_list, size_class);
	}
	return 0;
}

static bool find_page_map(struct word_cache *words, struct address_range statics, uint64_t span,
			  struct tcmalloc_state *state)
{
	const unsigned page_bits = ADDRESS_BITS - state->page_shift;
	const uint64_t page = tcmalloc_read_span(words, span).first_page;
	struct word_scan scan = { .left = statics };

	state->leaf_bits = (page_bits + 1) / 2;

	const uint64_t leaf_offset = page % (1 << state->leaf_bits) * sizeof(uint64_t);

	while (page && word_scan_next(words->memory, &scan)) {
		const uint64_t root = scan.address - (page >> state->leaf_bits) * sizeof(uint64_t);

		state->page_map =
			(struct address_range){ root, root + (sizeof(uint64_t)
							      << (page_bits - state->leaf_bits)) };
		if (statics.start <= root && root <= scan.address &&
		    state->page_map.end <= statics.end &&
		    is_anonymous_word(&words->memory->smaps, scan.word) &&
		    word_cache_word(words, scan.word + leaf_offset) == span)
			return true;
	}
	return false;
}

bool tcmalloc_find_state(struct word_cache *words, struct address_range statics,
			 struct tcmalloc_state *state)
{
	static const size_t links[] = { offsetof(struct central_list, full.next),
					offsetof(struct central_list, with_room.next) };

	if (!find_classes(words->memory, statics, state))
		return false;
	state->central_lists = find_central_lists(words, statics, state->class_count);
	for (unsigned i = 1; state->central_lists && i < state->class_count; i++)
		for (size_t j = 0; j < G_N_ELEMENTS(links); j++) {
			const uint64_t span = word_cache_word(
				words,
				state->central_lists + i * sizeof(struct central_list) + links[j]);

			if (tcmalloc_read_span(words, span).size_class == i &&
			    find_page_map(words, statics, span, state))
				return true;
		}
	return false;
}

static bool is_thread_cache(struct word_cache *words, const struct tcmalloc_state *state,
			    uint64_t address)
{
	for (unsigned i = 1; i < state->class_count; i++)
		if ((uint32_t)word_cache_word(words,
					      address + i * sizeof(struct thread_list) +
						      offsetof(struct thread_list, block_bytes)) !=
		    state->classes.block_bytes[i])
			return false;
	return true;
}

GArray *tcmalloc_find_thread_caches(struct word_cache *words, struct address_range statics,
				    const struct tcmalloc_state *state, const GArray *heap)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	GArray *caches = g_array_new(false, false, sizeof(uint64_t));
	struct word_scan scan = { .left = statics };

	for (guint done = 0;; done++) {
		while (word_scan_next(words->memory, &scan))
			if (scan.word % 64 == 0 && !ranges_contain(heap, scan.address) &&
			    !ranges_contain(heap, scan.word) &&
			    is_anonymous_word(&words->memory->smaps, scan.word) &&
			    is_thread_cache(words, state, scan.word) &&
			    g_hash_table_add(seen, GSIZE_TO_POINTER(scan.word)))
				g_array_append_val(caches, scan.word);
		if (done == MIN(caches->len, MAX_THREADS))
			return caches;
		scan.left.start = g_array_index(caches, uint64_t, done) +
				  MAX_CLASSES * sizeof(struct thread_list);
		scan.left.end = scan.left.start + CACHE_TAIL_BYTES;
	}
}
