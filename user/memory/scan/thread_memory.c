#include "memory/scan/thread_memory.h"

#include <signal.h>

#include "memory/thread_stacks.h"

/* On x86-64, a function may keep data this far below the stack pointer. */
#define RED_ZONE_BYTES 128
/* Bounds on libc's descriptor of a thread. They decide only how a root is named. */
#define X86_DESCRIPTOR_BYTES 2304
#define ARM64_DESCRIPTOR_BYTES 1856
#define MAX_TLS_MODULES 64
#define MIN_NESTED_STACK_BYTES (2 * KIB)
/* SS_AUTODISARM, which libc does not name. */
#define SS_AUTODISARM_BIT (1U << 31)

/* The thread's descriptor and variables, as far as its table of modules shows them. */
static struct address_range find_thread_local(struct process_memory *memory,
					      const struct thread_sample *thread)
{
	const uint64_t pointer = thread->thread_pointer, page_bytes = memory->pages.page_bytes;
	const struct area *area = smaps_find(&memory->smaps, pointer);
	const bool is_x86 = memory->machine == EM_X86_64;
	uint64_t table[2 * MAX_TLS_MODULES] = { 0 };

	if (!area)
		return (struct address_range){ 0 };

	const uint64_t at = process_memory_word(memory, is_x86 ? pointer + WORD_BYTES : pointer);
	struct address_range range = { is_x86 ? pointer : pointer - ARM64_DESCRIPTOR_BYTES,
				       pointer + (is_x86 ? X86_DESCRIPTOR_BYTES : page_bytes) };
	const uint64_t floor =
		thread->sp < pointer ? MAX(area->mapping.start, thread->sp) : area->mapping.start;

	process_memory_read(memory, at, table,
			    MIN(sizeof(table), round_up(at + 1, page_bytes) - at));
	/* In glibc's table every other word is an address, and a module that has none ends the
	 * list. */
	for (size_t i = 2; i < G_N_ELEMENTS(table) && table[i]; i += 2) {
		if (is_x86 && table[i] >= floor && table[i] < range.start)
			range.start = table[i];
		if (!is_x86 && table[i] > pointer && table[i] < area->mapping.end)
			range.end = MAX(range.end, table[i] + page_bytes);
	}
	return (struct address_range){ MAX(range.start, floor), MIN(range.end, area->mapping.end) };
}

/* The stack that the thread started on, or an empty range. */
static struct address_range find_own_stack(struct process_memory *memory,
					   const struct thread_sample *thread)
{
	const struct area *area = smaps_find(&memory->smaps, thread->thread_pointer);
	struct address_range block;

	if (area && g_str_has_prefix(area->mapping.name, "[anon:stack_and_tls:") &&
	    thread->tid != memory->status.pid)
		return (struct address_range){ area->mapping.start, area->mapping.end };

	uint64_t descriptor = thread->thread_pointer;

	if (!descriptor && !memory->core)
		descriptor = thread_descriptor(thread->tid);
	else if (memory->machine == EM_AARCH64)
		descriptor = (descriptor ?: thread->sp) - ARM64_DESCRIPTOR_BYTES;
	if (thread_stack_near(memory, descriptor, &block))
		return block;
	for (size_t i = memory->smaps.count; thread->tid == memory->status.pid && i--;) {
		const struct mapping *mapping = &memory->smaps.areas[i].mapping;

		if (g_str_equal(mapping->name, "[stack]"))
			return (struct address_range){ mapping->start, mapping->end };
	}
	return (struct address_range){ 0 };
}

/* makecontext() has a coroutine return to a stub, which starts by fetching the next context. */
static bool is_end_of_coroutine(struct process_memory *memory, uint64_t address)
{
	static const uint8_t x86_fetch[] = { 0x48, 0x89, 0xdc };	 /* mov %rbx, %rsp */
	static const uint8_t arm64_fetch[] = { 0xe0, 0x03, 0x13, 0xaa }; /* mov x0, x19 */
	const bool is_x86 = memory->machine == EM_X86_64;
	const struct area *area =
		is_x86 && address % 16 ? NULL : smaps_find(&memory->smaps, address);
	uint8_t code[12];

	if (!area || !area->mapping.executable || !area->mapping.inode)
		return false;
	/* Code that cannot be read may be the stub, and a live frame must never count as dead. */
	return !process_memory_read(memory, address, code, sizeof(code)) ||
	       memmem(code, sizeof(code), is_x86 ? x86_fetch : arm64_fetch,
		      is_x86 ? sizeof(x86_fetch) : sizeof(arm64_fetch));
}

/*
 * Whether the thread runs on a signal stack or a coroutine's stack that is a local array of its own
 * stack, so that live frames lie below the stack pointer. A signal's frame has the stack_t of that
 * array, and a coroutine's outermost frame has its stub.
 */
static bool is_on_nested_stack(struct process_memory *memory, uint64_t sp,
			       struct address_range stack)
{
	const uint64_t page_bytes = memory->pages.page_bytes;
	g_autofree uint64_t *words = g_malloc(page_bytes);
	uint64_t before[2] = { 0 }; /* the two words before the current one, the nearer first */

	FOR_EACH_PAGE(walk, &memory->pages, ((struct address_range){ sp, stack.end })) {
		if (!process_memory_read(memory, walk.address, words, page_bytes))
			return true;
		for (size_t i = walk.address < sp ? (sp - walk.address) / WORD_BYTES : 0;
		     i < page_bytes / WORD_BYTES; i++) {
			const uint64_t start = before[1], size = words[i];
			/* On arm64 only an outermost frame has no frame before it. */
			const bool may_be_stub = memory->machine == EM_X86_64 ? i % 2 : !before[0];

			if ((start >= stack.start && start <= sp &&
			     size >= MIN_NESTED_STACK_BYTES && size <= stack.end - start &&
			     start + size > walk.address + i * WORD_BYTES &&
			     !((uint32_t)before[0] & ~(SS_ONSTACK | SS_AUTODISARM_BIT))) ||
			    (may_be_stub && words[i] && is_end_of_coroutine(memory, words[i])))
				return true;
			before[1] = before[0];
			before[0] = words[i];
		}
	}
	return false;
}

static void add_part(GArray *parts, enum root_kind kind, pid_t tid, struct address_range range)
{
	if (range.start < range.end)
		g_array_append_vals(parts, &(struct root){ kind, tid, .range = range }, 1);
}

static void add_thread(struct process_memory *memory, const struct thread_sample *thread,
		       GArray *parts, GArray *dead)
{
	const struct address_range local = find_thread_local(memory, thread);
	struct address_range stack = find_own_stack(memory, thread);
	const uint64_t red_zone = memory->machine == EM_X86_64 ? RED_ZONE_BYTES : 0;

	if (local.start > stack.start && local.start < stack.end)
		stack.end = local.start;
	add_part(parts, ROOT_THREAD_LOCAL, thread->tid, local);
	add_part(parts, ROOT_STACK, thread->tid, stack);
	/* While the thread is on another stack, any part of its own may be live. */
	if (thread->sp > stack.start + red_zone && thread->sp < stack.end &&
	    !is_on_nested_stack(memory, thread->sp, stack))
		ranges_add(dead, stack.start, thread->sp - red_zone - stack.start);
}

DEFINE_SMALLEST_FIRST(lowest_first, struct root, range.start)

GArray *thread_memory_find(struct process_memory *memory, const GArray *threads, GArray *dead)
{
	GArray *parts = g_array_new(false, false, sizeof(struct root));

	FOR_EACH(const struct thread_sample, thread, threads)
		add_thread(memory, thread, parts, dead);
	find_ended_thread_stacks(memory, dead);
	g_array_sort(parts, lowest_first);
	return parts;
}
