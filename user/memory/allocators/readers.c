#include "memory/allocators/reader.h"
#include "target/allocator.h"

static const struct allocator_reader *const readers[] = {
	&glibc_reader,	  &musl_reader,	    &jemalloc_reader,
	&tcmalloc_reader, &mimalloc_reader, &scudo_reader,
};

static enum heap_obstacle list_with(const struct allocator_reader *reader,
				    struct process_memory *memory, struct heap_listing *listing)
{
	heap_listing_clear(listing);
	if (!reader->list)
		return HEAP_OBSTACLE_ALLOCATOR;
	heap_listing_init(listing);

	const enum heap_obstacle obstacle = reader->list(memory, listing);

	heap_listing_finish(listing);
	return obstacle;
}

static enum heap_obstacle measure_with(const struct allocator_reader *reader,
				       struct process_memory *memory,
				       struct memory_reading *reading)
{
	__attribute__((cleanup(heap_listing_clear))) struct heap_listing listing = { 0 };

	if (reader->measure)
		return reader->measure(memory, reading);
	return list_with(reader, memory, &listing)
		       ?: heap_listing_measure(&listing, memory, reading);
}

/* Bionic's malloc passes its calls on to scudo or jemalloc. */
static bool may_serve(const struct allocator_reader *reader, enum allocator named)
{
	return !named || named == reader->allocator ||
	       (named == ALLOCATOR_BIONIC &&
		(reader->allocator == ALLOCATOR_SCUDO || reader->allocator == ALLOCATOR_JEMALLOC));
}

/* Fills either the reading or the listing. */
static enum heap_obstacle try_readers(struct process_memory *memory, struct memory_reading *reading,
				      struct heap_listing *listing)
{
	const enum allocator named = memory->request.allocator;
	bool has_reader = false;

	for (size_t i = 0; i < G_N_ELEMENTS(readers); i++) {
		if (!may_serve(readers[i], named))
			continue;

		const enum heap_obstacle obstacle =
			reading ? measure_with(readers[i], memory, reading)
				: list_with(readers[i], memory, listing);

		has_reader |= named && obstacle == HEAP_OBSTACLE_LAYOUT;
		if (obstacle != HEAP_OBSTACLE_LAYOUT && obstacle != HEAP_OBSTACLE_ALLOCATOR) {
			memory->request.allocator = named ?: readers[i]->allocator;
			return obstacle;
		}
	}
	if (!has_reader)
		return HEAP_OBSTACLE_ALLOCATOR;
	if (memory->fd < 0)
		return HEAP_OBSTACLE_DENIED;
	return memory->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_LAYOUT;
}

enum heap_obstacle allocator_measure(struct process_memory *memory, struct memory_reading *reading)
{
	return try_readers(memory, reading, NULL);
}

enum heap_obstacle allocator_list(struct process_memory *memory, struct heap_listing *listing)
{
	return try_readers(memory, NULL, listing);
}

struct size_map allocator_find_size_map(pid_t pid, const GArray *code_mappings)
{
	AUTO(process_memory) *memory = NULL;
	struct size_map map = { 0 };

	FOR_EACH(const struct code_mapping, code, code_mappings) {
		for (size_t i = 0; code->object && !map.root && i < G_N_ELEMENTS(readers); i++) {
			if (!readers[i]->find_size_map ||
			    !(object_traits(code->object)->allocators &
			      1U << readers[i]->allocator))
				continue;
			memory = memory ?: process_memory_open_unlisted(pid);
			map = readers[i]->find_size_map(memory, code);
		}
	}
	return map;
}
