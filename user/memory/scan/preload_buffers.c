#include "memory/scan/preload_buffers.h"

#include "agent/preload/writer.h"
#include "target/allocator.h"

#define MAX_SEGMENTS 16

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

/* The variables that start as zeros are the library's last segment. */
static struct address_range find_variables(struct process_memory *memory, uint64_t base)
{
	struct address_range variables = { 0 };
	Elf64_Phdr segments[MAX_SEGMENTS];
	Elf64_Ehdr header;

	if (!process_memory_read(memory, base, &header, sizeof(header)) ||
	    header.e_phnum > MAX_SEGMENTS ||
	    !process_memory_read(memory, base + header.e_phoff, segments,
				 header.e_phnum * sizeof(*segments)))
		return variables;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++)
		if (segment->p_type == PT_LOAD)
			variables = (struct address_range){
				base + segment->p_vaddr, base + segment->p_vaddr + segment->p_memsz
			};
	return variables;
}

/* The variables list the writers. */
static void add_variables(struct process_memory *memory, uint64_t base, GArray *ranges)
{
	const struct address_range variables = find_variables(memory, base);
	g_autofree uint64_t *words = g_malloc(memory->pages.page_bytes);

	if (variables.start >= variables.end)
		return;
	g_array_append_val(ranges, variables);
	FOR_EACH_PAGE(walk, &memory->pages, variables)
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
		else if (!area->mapping.offset && strstr(area->mapping.name, "memfd:" LIBRARY_NAME))
			add_variables(memory, area->mapping.start, ranges);
	}
}
