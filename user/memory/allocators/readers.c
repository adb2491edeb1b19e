#include "memory/allocators/reader.h"
#include "target/allocator.h"

static const struct allocator_reader *const readers[] = { &glibc_reader, &jemalloc_reader };

enum heap_obstacle allocator_measure(struct process_memory *memory, struct memory_reading *reading)
{
	const enum allocator named = memory->request.allocator;

	for (size_t i = 0; i < G_N_ELEMENTS(readers); i++) {
		if (!readers[i]->measure || (named && named != readers[i]->allocator))
			continue;

		const enum heap_obstacle obstacle = readers[i]->measure(memory, reading);

		if (obstacle != HEAP_OBSTACLE_LAYOUT) {
			memory->request.allocator = readers[i]->allocator;
			return obstacle;
		}
		if (named && memory->fd < 0)
			return HEAP_OBSTACLE_DENIED;
		if (named)
			return memory->met_swap ? HEAP_OBSTACLE_SWAPPED : HEAP_OBSTACLE_LAYOUT;
	}
	return HEAP_OBSTACLE_ALLOCATOR;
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
