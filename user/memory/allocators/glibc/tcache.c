#include "memory/allocators/glibc/tcache.h"

#include "base/each.h"
#include "memory/allocators/glibc/cached_chunks.h"

#define SMALL_BINS 64
#define MAX_BINS 76
/* A thread writes a bin's count and its head one after the other. */
#define MAX_TORN_BINS 2

/* In libc's thread-local data, `tcache` and the pointers to ctype's tables lie this near. */
#define TCACHE_POINTER_DISTANCE 16
#define CTYPE_POINTERS_DISTANCE 256
/* The tables of toupper() and tolower() lie side by side. */
#define CTYPE_TABLE_BYTES (384 * sizeof(int32_t))

/* A count for each bin, and then a head for each. */
static const struct tcache_layout {
	size_t bins;
	size_t count_bytes;
	bool counts_room; /* and not chunks */
} layouts[] = {
	{ SMALL_BINS, 1, false }, /* to 2.29 */
	{ SMALL_BINS, 2, false }, /* to 2.41 */
	{ MAX_BINS, 2, true },
};

struct tcache {
	uint64_t address;
	const struct tcache_layout *layout;
	uint64_t capacity; /* of a bin, if the layout counts room */
	bool is_empty;
	union {
		struct word_pair pairs[MAX_TCACHE_CHUNK_BYTES / sizeof(struct word_pair)];
		uint64_t words[MAX_TCACHE_CHUNK_BYTES / sizeof(uint64_t)];
		uint16_t wide_counts[MAX_BINS];
		uint8_t narrow_counts[SMALL_BINS];
	};
};

static uint64_t layout_bytes(const struct tcache_layout *layout)
{
	return layout->bins * (layout->count_bytes + sizeof(uint64_t));
}

/* A chunk keeps a remainder that is too small to split off. */
static const struct tcache_layout *layout_for(uint64_t usable_bytes)
{
	for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++)
		if (usable_bytes - layout_bytes(&layouts[i]) < MIN_CHUNK_BYTES)
			return &layouts[i];
	return NULL;
}

static uint64_t count_of(const struct tcache *tcache, size_t bin)
{
	return tcache->layout->count_bytes == 1 ? tcache->narrow_counts[bin]
						: tcache->wide_counts[bin];
}

static struct cache_list list_of(const struct tcache *tcache, size_t bin)
{
	const struct tcache_layout *layout = tcache->layout;
	const size_t word = layout->bins * layout->count_bytes / sizeof(uint64_t) + bin;

	return (struct cache_list){
		.head_address = tcache->address + word * sizeof(uint64_t),
		.head = tcache->words[word],
		.link_offset = CHUNK_HEADER_BYTES,
		.chunk_bytes = bin < SMALL_BINS ? MIN_CHUNK_BYTES + bin * CHUNK_ALIGNMENT : 0,
		.length = layout->counts_room ? tcache->capacity - count_of(tcache, bin)
					      : count_of(tcache, bin),
	};
}

/* Fails unless the block has a tcache's size, and heads for just the bins that hold chunks. */
static bool read_tcache(struct block_lister *lister, uint64_t address, uint64_t usable_bytes,
			struct tcache *tcache)
{
	const struct tcache_layout *layout = layout_for(usable_bytes);
	size_t torn_bins = 0;

	if (!layout)
		return false;
	*tcache = (struct tcache){ .address = address, .layout = layout, .is_empty = true };
	for (size_t i = 0; i * sizeof(struct word_pair) < layout_bytes(layout); i++)
		if (!word_cache_read(&lister->cache, address + i * sizeof(struct word_pair),
				     &tcache->pairs[i]))
			return false;
	for (size_t bin = 0; layout->counts_room && bin < layout->bins; bin++)
		tcache->capacity = MAX(tcache->capacity, count_of(tcache, bin));
	for (size_t bin = 0; bin < layout->bins; bin++) {
		const struct cache_list list = list_of(tcache, bin);

		torn_bins += !list.head != !list.length;
		if (list.head % CHUNK_ALIGNMENT || list.head >= ADDRESS_LIMIT ||
		    torn_bins > MAX_TORN_BINS)
			return false;
		tcache->is_empty &= !list.head;
	}
	return true;
}

static bool read_listed_tcache(struct block_lister *lister, uint64_t address, struct tcache *tcache)
{
	return read_tcache(lister, address, block_set_size_at(lister->listing->blocks, address),
			   tcache);
}

void note_possible_tcache(struct block_lister *lister, uint64_t chunk, uint64_t size)
{
	struct tcache tcache;

	if (!read_tcache(lister, chunk + CHUNK_HEADER_BYTES, size - sizeof(uint64_t), &tcache))
		return;
	if (tcache.is_empty && !tcache.capacity)
		lister->has_empty_tcache = true;
	else
		g_array_append_val(lister->possible_tcaches, tcache.address);
}

void learn_link_style(struct block_lister *lister, uint64_t first_chunk)
{
	const uint64_t size = word_cache_word(&lister->cache, first_chunk + sizeof(uint64_t));
	struct tcache tcache;

	if (!read_tcache(lister, first_chunk + CHUNK_HEADER_BYTES,
			 (size & ~CHUNK_FLAGS) - sizeof(uint64_t), &tcache))
		return;
	for (size_t bin = 0; bin < tcache.layout->bins && !lister->style; bin++) {
		const struct cache_list list = list_of(&tcache, bin);

		if (list.head && cache_list_follow(lister, &list, LINKS_SCRAMBLED, NULL))
			lister->style = LINKS_SCRAMBLED;
	}
}

/* Whether the contents are such as no program's own block has. */
static bool is_proven(struct block_lister *lister, const struct tcache *tcache)
{
	bool has_only_room = tcache->capacity;

	for (size_t bin = 0; bin < tcache->layout->bins; bin++) {
		const struct cache_list list = list_of(tcache, bin);

		has_only_room &= !list.head && !list.length;
		/* From 2.29 to 2.33, the word after a chunk's link names its tcache. */
		if (list.head &&
		    (cache_list_follow(lister, &list, LINKS_SCRAMBLED, NULL) ||
		     (cache_list_follow(lister, &list, LINKS_PLAIN, NULL) &&
		      process_memory_word(lister->memory, list.head + sizeof(uint64_t)) ==
			      tcache->address)))
			return true;
	}
	return has_only_room;
}

static void remove_tcache(struct block_lister *lister, const struct tcache *tcache)
{
	struct heap_listing *listing = lister->listing;

	ranges_add(listing->records, tcache->address,
		   block_set_remove(listing->blocks, tcache->address));
	for (size_t bin = 0; bin < tcache->layout->bins; bin++) {
		const struct cache_list list = list_of(tcache, bin);

		lister->is_busy |= !cache_list_remove(lister, &list);
	}
}

/* Tells thread-local data from what malloc has left on a stack. */
static bool is_near_ctype_pointers(struct block_lister *lister, uint64_t address)
{
	for (uint64_t at = address - CTYPE_POINTERS_DISTANCE;
	     at < address + CTYPE_POINTERS_DISTANCE; at += sizeof(uint64_t)) {
		const uint64_t table = word_cache_word(&lister->cache, at);
		const struct area *area = smaps_find(&lister->memory->smaps, table);

		if (area && !area->mapping.writable &&
		    (word_cache_word(&lister->cache, at - sizeof(uint64_t)) ==
			     table + CTYPE_TABLE_BYTES ||
		     word_cache_word(&lister->cache, at + sizeof(uint64_t)) ==
			     table + CTYPE_TABLE_BYTES))
			return true;
	}
	return false;
}

static void remove_tcache_beside(struct block_lister *lister, uint64_t arena_pointer)
{
	struct tcache tcache;

	for (uint64_t at = arena_pointer - TCACHE_POINTER_DISTANCE;
	     at <= arena_pointer + TCACHE_POINTER_DISTANCE; at += sizeof(uint64_t))
		if (read_listed_tcache(lister, word_cache_word(&lister->cache, at), &tcache) &&
		    is_near_ctype_pointers(lister, arena_pointer))
			remove_tcache(lister, &tcache);
}

static bool is_arena(const struct glibc_state *glibc, uint64_t address)
{
	const uint64_t *arenas = (const uint64_t *)glibc->arenas->data;

	/* All but the main one lie just after the header of an aligned heap. */
	if (address % MIB != arenas[glibc->arenas->len - 1] % MIB)
		return address == arenas[0];
	FOR_EACH(const uint64_t, arena, glibc->arenas)
		if (*arena == address)
			return true;
	return false;
}

/* A thread keeps the address of its tcache beside that of its arena. */
static void search_thread_locals(struct block_lister *lister)
{
	const struct process_memory *memory = lister->memory;
	struct word_pair pair;

	word_cache_reset(&lister->cache, false);
	FOR_EACH_PAGE(walk, &memory->pages, ALL_ADDRESSES) {
		for (uint64_t at = walk.address;
		     walk.page->use != USE_HEAP && at < walk.address + memory->pages.page_bytes &&
		     word_cache_read(&lister->cache, at, &pair);
		     at += sizeof(pair)) {
			if (is_arena(lister->glibc, pair.first))
				remove_tcache_beside(lister, at);
			if (is_arena(lister->glibc, pair.second))
				remove_tcache_beside(lister, at + sizeof(uint64_t));
		}
	}
}

void remove_tcaches(struct block_lister *lister)
{
	bool needs_search = lister->has_empty_tcache;
	struct tcache tcache;

	FOR_EACH(const uint64_t, address, lister->possible_tcaches) {
		word_cache_reset(&lister->cache, true);

		const bool has_shape = read_listed_tcache(lister, *address, &tcache);

		if (has_shape && is_proven(lister, &tcache))
			remove_tcache(lister, &tcache);
		else
			needs_search = true;
		lister->is_busy |=
			!has_shape && block_set_size_at(lister->listing->blocks, *address);
	}
	if (needs_search)
		search_thread_locals(lister);
}
