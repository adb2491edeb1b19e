/*
 * glibc and musl put a thread's descriptor at the top of its stack's block, and in it the address
 * and the size of that block, side by side. Bionic names its stacks.
 */
#include "memory/thread_stacks.h"

#include "base/units.h"
#include "target/process.h"

#define DESCRIPTOR_BYTES (4 * KIB)
#define MIN_STACK_BYTES (16 * KIB)
/* On arm64, thread-local data lies above the descriptor. */
#define MAX_BYTES_ABOVE_DESCRIPTOR MIB
#define MAX_GUARD_BYTES MIB
/* glibc's empty list of robust mutexes points at itself, and is followed by this. */
#define ROBUST_FUTEX_OFFSET ((uint64_t)-32)

struct descriptor {
	uint64_t address;
	size_t count;
	uint64_t words[DESCRIPTOR_BYTES / sizeof(uint64_t)];
};

static bool read_descriptor(struct process_memory *memory, uint64_t address, size_t size,
			    struct descriptor *descriptor)
{
	descriptor->address = address;
	descriptor->count = size / sizeof(uint64_t);
	return process_memory_read(memory, address, descriptor->words, size);
}

/* The block that has the descriptor at its top, if the descriptor names one. */
static bool find_block(const struct descriptor *descriptor, uint64_t page_bytes,
		       struct address_range *block)
{
	for (size_t i = 0; i + 1 < descriptor->count; i++) {
		const uint64_t start = descriptor->words[i], size = descriptor->words[i + 1];

		*block = (struct address_range){ start, start + size };
		if (start && start % page_bytes == 0 && size >= MIN_STACK_BYTES &&
		    start < descriptor->address && descriptor->address < block->end &&
		    block->end - descriptor->address <= MAX_BYTES_ABOVE_DESCRIPTOR)
			return true;
	}
	return false;
}

static bool has_empty_robust_list(const struct descriptor *descriptor)
{
	for (size_t i = 0; i + 1 < descriptor->count; i++)
		if (descriptor->words[i] == descriptor->address + i * sizeof(uint64_t) &&
		    descriptor->words[i + 1] == ROBUST_FUTEX_OFFSET)
			return true;
	return false;
}

/* The kernel knows where each thread's robust list lies, and that is in its descriptor. */
static void claim_stack_of(struct process_memory *memory, pid_t tid)
{
	struct descriptor descriptor;
	struct address_range block;
	const uint64_t list = thread_descriptor(tid);
	const struct page_run *run = page_table_run_from(&memory->pages, list);
	const struct resident_page *page = page_table_find(&memory->pages, list);

	if (page && page->use == USE_UNKNOWN &&
	    read_descriptor(memory, list, MIN(DESCRIPTOR_BYTES, run->range.end - list),
			    &descriptor) &&
	    find_block(&descriptor, memory->pages.page_bytes, &block))
		page_table_claim(&memory->pages, block, USE_STACK);
}

static bool is_guard(const struct area *area, uint64_t start)
{
	return area && area->mapping.start == start && !area->mapping.readable &&
	       area->mapping.end - start <= MAX_GUARD_BYTES;
}

/* Stacks whose guards are no mappings of their own lie in one mapping, one below the other. */
static void claim_stacks_below(struct process_memory *memory, const struct mapping *mapping)
{
	struct descriptor descriptor;
	struct address_range block;

	for (uint64_t end = mapping->end; end >= mapping->start + MIN_STACK_BYTES;
	     end = block.start) {
		const struct resident_page *page = page_table_find(&memory->pages, end - 1);

		if (!page || page->use != USE_UNKNOWN ||
		    !read_descriptor(memory, end - DESCRIPTOR_BYTES, DESCRIPTOR_BYTES,
				     &descriptor) ||
		    !find_block(&descriptor, memory->pages.page_bytes, &block) || block.end > end ||
		    !(has_empty_robust_list(&descriptor) ||
		      is_guard(smaps_find(&memory->smaps, block.start), block.start)))
			return;
		page_table_claim(&memory->pages, block, USE_STACK);
	}
}

static bool is_named_stack(const char *name)
{
	return g_str_has_prefix(name, "[stack") || g_str_has_prefix(name, "[anon:stack_and_tls:") ||
	       g_str_equal(name, "[anon:thread signal stack]");
}

void claim_thread_stacks(struct process_memory *memory)
{
	if (memory->has_claimed_stacks)
		return;
	memory->has_claimed_stacks = true;
	for (size_t i = 0; i < memory->smaps.count; i++) {
		const struct mapping *mapping = &memory->smaps.areas[i].mapping;

		if (is_named_stack(mapping->name))
			page_table_claim(&memory->pages,
					 (struct address_range){ mapping->start, mapping->end },
					 USE_STACK);
		else if (!mapping->inode)
			claim_stacks_below(memory, mapping);
	}
	if (memory->status.threads == 1)
		return;

	/* The kernel may have merged a stack with the mapping above it. */
	g_autoptr(GArray) threads = process_threads(memory->request.pid);

	for (guint i = 0; i < threads->len; i++)
		claim_stack_of(memory, g_array_index(threads, pid_t, i));
}
