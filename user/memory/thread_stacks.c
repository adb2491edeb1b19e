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

/* From that list: the start of glibc's descriptor, its tid, and its flags of cancellation. */
#define X86_LIST_OFFSET 0x2e0
#define ARM64_LIST_OFFSET 0xe0
#define WORDS_BACK_TO_TID 2
#define WORDS_TO_CANCEL_FLAGS 5
#define FLAG_EXITING 0x10
#define FLAG_RELEASED 0x20 /* by a join, or at the end of a detached thread */

#define BIONIC_STACK_PREFIX "[anon:stack_and_tls:"
#define ARM64_CONTROL_BYTES 16
#define MODULE_ENTRY_BYTES 16

struct descriptor {
	uint64_t address;
	size_t count;
	bool has_guard; /* so the stack is not one that the program supplied */
	uint64_t words[DESCRIPTOR_BYTES / sizeof(uint64_t)];
};

static bool read_descriptor(struct process_memory *memory, uint64_t address, size_t size,
			    struct descriptor *descriptor)
{
	descriptor->address = address;
	descriptor->count = size / sizeof(uint64_t);
	return process_memory_read(memory, address, descriptor->words, size);
}

/* A thread's id and the address after it may also look like a start and a size. */
static bool is_all_mapped(const struct smaps *smaps, uint64_t start, uint64_t end)
{
	for (const struct area *area; start < end; start = area->mapping.end) {
		area = smaps_find(smaps, start);
		if (!area)
			return false;
	}
	return true;
}

/* The block that has the descriptor at its top, if the descriptor names one. */
static bool find_block(const struct process_memory *memory, struct descriptor *descriptor,
		       struct address_range *block)
{
	for (size_t i = 0; i + 1 < descriptor->count; i++) {
		const uint64_t start = descriptor->words[i], size = descriptor->words[i + 1];

		*block = (struct address_range){ start, start + size };
		descriptor->has_guard = i + 2 < descriptor->count && descriptor->words[i + 2];
		if (start % memory->pages.page_bytes == 0 && size >= MIN_STACK_BYTES &&
		    start < descriptor->address && descriptor->address < block->end &&
		    block->end - descriptor->address <= MAX_BYTES_ABOVE_DESCRIPTOR &&
		    is_all_mapped(&memory->smaps, start, descriptor->address))
			return true;
	}
	return false;
}

/* The index of the list's word, or 0. */
static size_t find_empty_robust_list(const struct descriptor *descriptor)
{
	for (size_t i = 1; i + 1 < descriptor->count; i++)
		if (descriptor->words[i] == descriptor->address + i * sizeof(uint64_t) &&
		    descriptor->words[i + 1] == ROBUST_FUTEX_OFFSET)
			return i;
	return 0;
}

bool thread_stack_near(struct process_memory *memory, uint64_t address, struct address_range *block)
{
	struct descriptor descriptor;
	const struct page_run *run = page_table_run_from(&memory->pages, address);

	return run && run->range.start <= address &&
	       read_descriptor(memory, address, MIN(DESCRIPTOR_BYTES, run->range.end - address),
			       &descriptor) &&
	       find_block(memory, &descriptor, block);
}

/* The kernel knows where each thread's robust list lies, and that is in its descriptor. */
static void claim_stack_of(struct process_memory *memory, pid_t tid)
{
	struct address_range block;
	const uint64_t list = thread_descriptor(tid);
	const struct resident_page *page = page_table_find(&memory->pages, list);

	if (page && page->use == USE_UNKNOWN && thread_stack_near(memory, list, &block))
		page_table_claim(&memory->pages, block, USE_STACK);
}

static bool is_guard(const struct area *area, uint64_t start)
{
	return area && area->mapping.start == start && !area->mapping.readable &&
	       area->mapping.end - start <= MAX_GUARD_BYTES;
}

/*
 * Stacks whose guards are no mappings of their own lie in one mapping, one below the other. This
 * moves `block` on to the stack that ends where `block` starts.
 */
static bool find_stack_below(struct process_memory *memory, const struct mapping *mapping,
			     struct descriptor *descriptor, struct address_range *block)
{
	const uint64_t end = block->start;

	return end >= mapping->start + MIN_STACK_BYTES &&
	       page_table_find(&memory->pages, end - 1) &&
	       read_descriptor(memory, end - DESCRIPTOR_BYTES, DESCRIPTOR_BYTES, descriptor) &&
	       find_block(memory, descriptor, block) && block->end <= end &&
	       (find_empty_robust_list(descriptor) ||
		is_guard(smaps_find(&memory->smaps, block->start), block->start));
}

/* A thread that a fork left behind, or that the process's exit killed, has no tid but did not end.
 */
static bool has_glibc_thread_ended(const struct descriptor *descriptor, size_t list)
{
	return list >= WORDS_BACK_TO_TID && list + WORDS_TO_CANCEL_FLAGS < descriptor->count &&
	       (int32_t)descriptor->words[list - WORDS_BACK_TO_TID] <= 0 &&
	       descriptor->words[list + WORDS_TO_CANCEL_FLAGS] & FLAG_EXITING;
}

/*
 * musl's descriptor starts with its own address, on x86-64 one more word, and two links to other
 * threads. A thread that ends points those at itself.
 */
static bool has_musl_thread_ended(const struct descriptor *descriptor, uint16_t machine)
{
	const size_t links = machine == EM_X86_64 ? 2 : 1;

	for (size_t i = 0; i + links + 1 < descriptor->count; i++) {
		const uint64_t self = descriptor->address + i * sizeof(uint64_t);
		const uint64_t *words = &descriptor->words[i];

		if (words[0] == self && words[links] == self && words[links + 1] == self)
			return true;
	}
	return false;
}

/* glibc keeps the stacks of joined threads for later ones, while musl unmaps them. */
static bool is_unjoined(const struct descriptor *descriptor, uint16_t machine)
{
	const size_t list = find_empty_robust_list(descriptor);

	if (!list)
		return has_musl_thread_ended(descriptor, machine);
	return has_glibc_thread_ended(descriptor, list) &&
	       !(descriptor->words[list + WORDS_TO_CANCEL_FLAGS] & FLAG_RELEASED);
}

/* Bionic names a stack after its thread, and unmaps it at the join. */
static bool is_unjoined_bionic_stack(const char *name, const struct process_status *status)
{
	if (!g_str_has_prefix(name, BIONIC_STACK_PREFIX) || status->pid != status->own_pid)
		return false;

	const pid_t tid = g_ascii_strtoll(name + strlen(BIONIC_STACK_PREFIX), NULL, 10);

	return tid > 0 && !thread_has_memory(tid);
}

static void claim_stack(struct process_memory *memory, struct address_range block, bool is_unjoined)
{
	page_table_claim(&memory->pages, block, USE_STACK);
	if (!is_unjoined)
		return;
	memory->unjoined_threads++;
	FOR_EACH_PAGE(walk, &memory->pages, block)
		memory->unjoined_stack_bytes += memory->pages.page_bytes;
}

static void claim_stacks_below(struct process_memory *memory, const struct mapping *mapping)
{
	struct descriptor descriptor;
	struct address_range block = { .start = mapping->end };

	for (const struct resident_page *top;
	     (top = page_table_find(&memory->pages, block.start - 1)) && top->use == USE_UNKNOWN &&
	     find_stack_below(memory, mapping, &descriptor, &block);)
		claim_stack(memory, block, is_unjoined(&descriptor, memory->machine));
}

/* On arm64 a thread's variables follow the pointer to its table of modules, which points back. */
static void add_arm64_variables(struct process_memory *memory, const struct descriptor *descriptor,
				size_t list, struct address_range block, GArray *ranges)
{
	for (size_t i = list; i < descriptor->count; i++) {
		const uint64_t table = descriptor->words[i];
		const uint64_t start =
			descriptor->address + i * sizeof(uint64_t) + ARM64_CONTROL_BYTES;

		if (!table || (table >= block.start && table < block.end))
			continue;

		const uint64_t first_module =
			process_memory_word(memory, table + MODULE_ENTRY_BYTES);

		if (first_module >= start && first_module < block.end) {
			ranges_add(ranges, start, block.end - start);
			return;
		}
	}
}

static void add_if_ended(struct process_memory *memory, const struct descriptor *descriptor,
			 struct address_range block, GArray *ranges)
{
	const size_t list = find_empty_robust_list(descriptor);
	const uint64_t start = descriptor->address + list * sizeof(uint64_t) -
			       (memory->machine == EM_X86_64 ? X86_LIST_OFFSET : ARM64_LIST_OFFSET);

	if (descriptor->has_guard && start > block.start &&
	    has_glibc_thread_ended(descriptor, list)) {
		ranges_add(ranges, block.start, start - block.start);
		if (memory->machine == EM_AARCH64)
			add_arm64_variables(memory, descriptor, list, block, ranges);
	}
}

void find_ended_thread_stacks(struct process_memory *memory, GArray *ranges)
{
	struct descriptor descriptor;

	for (size_t i = 0; i < memory->smaps.count; i++) {
		const struct mapping *mapping = &memory->smaps.areas[i].mapping;
		struct address_range block = { .start = mapping->end };

		while (!mapping->inode && find_stack_below(memory, mapping, &descriptor, &block))
			add_if_ended(memory, &descriptor, block, ranges);
	}
}

static bool is_named_stack(const char *name)
{
	return g_str_has_prefix(name, "[stack") || g_str_has_prefix(name, BIONIC_STACK_PREFIX) ||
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
			claim_stack(memory, (struct address_range){ mapping->start, mapping->end },
				    is_unjoined_bionic_stack(mapping->name, &memory->status));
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
