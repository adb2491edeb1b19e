#include "memory/scan/preload_buffers.h"

#include "agent/preload/writer.h"
#include "target/allocator.h"

#define MAX_VARIABLE_BYTES (sizeof(struct image_data) + 4 * LARGEST_PAGE)

static bool is_channel(const struct area *area)
{
	return area && area->mapping.shared &&
	       g_str_has_prefix(area->mapping.name, "/memfd:heaptap-");
}

static bool leads_to_channel(struct process_memory *memory, uint64_t address)
{
	return is_channel(smaps_find(&memory->smaps, process_memory_word(memory, address)));
}

/* A thread's writer remembers the last stack, with any pointers that the frame register held. */
static void add_if_writer(struct process_memory *memory, uint64_t address, GArray *ranges)
{
	if (address && address % memory->pages.page_bytes == 0 &&
	    leads_to_channel(memory, address + offsetof(struct ring_writer, ring)) &&
	    leads_to_channel(memory, address + offsetof(struct ring_writer, ends)))
		ranges_add(ranges, address, sizeof(struct ring_writer));
}

/* The library's variables, which follow its last mapping, list the writers. */
static void add_writers(struct process_memory *memory, uint64_t variables, GArray *ranges)
{
	g_autofree uint64_t *words = g_malloc(memory->pages.page_bytes);

	FOR_EACH_PAGE(walk, &memory->pages,
		      ((struct address_range){ variables, variables + MAX_VARIABLE_BYTES }))
		if (process_memory_read(memory, walk.address, words, memory->pages.page_bytes))
			for (size_t i = 0; i < memory->pages.page_bytes / sizeof(*words); i++)
				add_if_writer(memory, words[i], ranges);
}

void preload_buffers_find(struct process_memory *memory, GArray *ranges)
{
	const struct smaps *smaps = &memory->smaps;

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		if (is_channel(area))
			ranges_add(ranges, area->mapping.start,
				   area->mapping.end - area->mapping.start);
		else if (area->mapping.writable &&
			 strstr(area->mapping.name, "memfd:" LIBRARY_NAME))
			add_writers(memory, area->mapping.end, ranges);
	}
}
