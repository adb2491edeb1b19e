/*
 * Lists the blocks of gperftools' tcmalloc: those that spans have handed out, less those in thread
 * caches and in batches between threads. In a running process a block may move between those while
 * we read. So the heads of all lists are compared before and after, class by class.
 */
#include "memory/allocators/reader.h"
#include "memory/allocators/tcmalloc/heap.h"

#define MAX_LIST_LENGTH (1 << 20)

/* The heads of the free lists. */
struct list_heads {
	struct central_list central[MAX_CLASSES];
	struct thread_list threads[][MAX_CLASSES];
};

static struct list_heads *read_heads(struct tcmalloc_heap *heap, const GArray *caches)
{
	struct list_heads *heads = g_malloc(sizeof(*heads) + caches->len * sizeof(*heads->threads));

	word_cache_reset(&heap->records, false);
	word_cache_copy(&heap->records, heap->state.central_lists, heads->central,
			sizeof(heads->central) / WORD_BYTES);
	for (guint i = 0; i < caches->len; i++)
		word_cache_copy(&heap->records, g_array_index(caches, uint64_t, i),
				heads->threads[i], sizeof(*heads->threads) / WORD_BYTES);
	word_cache_reset(&heap->records, true);
	return heads;
}

static bool has_changed(const struct list_heads *before, const struct list_heads *after,
			guint cache_count, unsigned size_class)
{
	for (guint i = 0; i < cache_count; i++)
		if (before->threads[i][size_class].first != after->threads[i][size_class].first ||
		    before->threads[i][size_class].length != after->threads[i][size_class].length)
			return true;

	const struct central_list *first = &before->central[size_class];
	const struct central_list *second = &after->central[size_class];

	return first->free_count != second->free_count ||
	       first->batch_count != second->batch_count ||
	       memcmp(first->batches, second->batches, sizeof(first->batches)) != 0;
}

/* Removes the blocks of a list. Removes none unless the list has this length and only this size. */
static bool remove_list(struct tcmalloc_heap *heap, uint64_t block, uint32_t length, uint64_t size)
{
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(uint64_t));

	for (; block && found->len < MIN(length, MAX_LIST_LENGTH) &&
	       block_set_size_at(heap->listing->blocks, block) == size;
	     block = word_cache_word(&heap->links, block))
		g_array_append_val(found, block);
	if (block || found->len != length)
		return false;
	FOR_EACH(const uint64_t, address, found)
		block_set_remove(heap->listing->blocks, *address);
	return true;
}

static bool remove_cached(struct tcmalloc_heap *heap, const struct list_heads *heads,
			  guint cache_count, unsigned size_class)
{
	const struct central_list *central = &heads->central[size_class];
	const uint64_t size = heap->state.classes.block_bytes[size_class];
	bool is_whole = central->batch_count <= TRANSFER_SLOTS;

	for (uint32_t i = 0; i < MIN(central->batch_count, TRANSFER_SLOTS); i++)
		is_whole &= remove_list(heap, central->batches[i].first,
					heap->state.classes.batch_lengths[size_class], size);
	for (guint i = 0; i < cache_count; i++)
		is_whole &= remove_list(heap, heads->threads[i][size_class].first,
					heads->threads[i][size_class].length, size);
	return is_whole;
}

static void list_blocks(struct tcmalloc_heap *heap, const GArray *caches)
{
	g_autofree struct list_heads *before = read_heads(heap, caches);
	bool is_unsteady[MAX_CLASSES] = { false };

	word_cache_reset(&heap->links, false);
	FOR_EACH(const struct used_span, span, heap->spans)
		is_unsteady[span->size_class] |= !tcmalloc_add_blocks(heap, span);

	g_autofree struct list_heads *between = read_heads(heap, caches);

	word_cache_reset(&heap->links, true);
	for (unsigned i = 1; i < heap->state.class_count; i++)
		is_unsteady[i] |= !remove_cached(heap, between, caches->len, i);

	g_autofree struct list_heads *after = read_heads(heap, caches);

	for (unsigned i = 1; i < heap->state.class_count; i++) {
		is_unsteady[i] |= has_changed(before, between, caches->len, i) ||
				  has_changed(between, after, caches->len, i);
		heap->listing->is_exact &= !is_unsteady[i];
	}
	word_cache_reset(&heap->links, false);
	FOR_EACH(const struct used_span, span, heap->spans)
		if (is_unsteady[span->size_class])
			tcmalloc_doubt_blocks(heap, span);
}

static bool is_default_extension(struct word_cache *words, uint64_t block)
{
	static const char wanted[] = "15MallocExtension";
	const uint64_t vtable = word_cache_word(words, block);
	const struct area *area = smaps_find(&words->memory->smaps, vtable);
	char name[sizeof(wanted)];

	if (!area || !area->mapping.inode)
		return false;

	const uint64_t type = word_cache_word(words, vtable - WORD_BYTES);

	return process_memory_read(words->memory, word_cache_word(words, type + WORD_BYTES), name,
				   sizeof(name)) &&
	       memcmp(name, wanted, sizeof(name)) == 0;
}

/* Older versions drop an object of their own as they start. That is no leak of the program's. */
static void remove_default_extension(struct tcmalloc_heap *heap)
{
	FOR_EACH(const struct used_span, span, heap->spans) {
		if (span->size_class != 1)
			continue;
		for (uint64_t block = span->range.start; block < span->range.end;
		     block += WORD_BYTES)
			if (is_default_extension(&heap->links, block))
				block_set_remove(heap->listing->blocks, block);
		return;
	}
}

static enum heap_obstacle list_heap(struct tcmalloc_heap *heap, struct address_range statics)
{
	struct heap_listing *listing = heap->listing;

	word_cache_reset(&heap->records, true);
	if (!tcmalloc_find_state(&heap->records, statics, &heap->state))
		return HEAP_OBSTACLE_LAYOUT;
	tcmalloc_find_spans(heap);
	if (heap->records.memory->met_swap)
		return HEAP_OBSTACLE_SWAPPED;

	g_autoptr(GArray) caches =
		tcmalloc_find_thread_caches(&heap->records, statics, &heap->state, listing->heap);

	list_blocks(heap, caches);
	FOR_EACH(const uint64_t, cache, caches)
		ranges_add(listing->records, *cache, MAX_CLASSES * sizeof(struct thread_list));
	ranges_add(listing->records, heap->state.central_lists,
		   MAX_CLASSES * sizeof(struct central_list));
	heap_listing_set_mallinfo(listing, heap->span_bytes);
	remove_default_extension(heap);
	return HEAP_OBSTACLE_NONE;
}

static enum heap_obstacle list(struct process_memory *memory, struct heap_listing *listing)
{
	g_autoptr(GArray) files = static_data_find(&memory->smaps, MIN_PAGE_MAP_BYTES);
	g_autoptr(GArray) spans = g_array_new(false, false, sizeof(struct used_span));
	struct tcmalloc_heap heap = {
		.listing = listing, .records.memory = memory, .links.memory = memory, .spans = spans
	};
	enum heap_obstacle obstacle = HEAP_OBSTACLE_LAYOUT;

	FOR_EACH(const struct address_range, statics, files)
		if (obstacle == HEAP_OBSTACLE_LAYOUT)
			obstacle = list_heap(&heap, *statics);
	word_cache_clear(&heap.records);
	word_cache_clear(&heap.links);
	return obstacle;
}

const struct allocator_reader tcmalloc_reader = { ALLOCATOR_TCMALLOC, .list = list };
