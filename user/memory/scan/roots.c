#include "memory/scan/roots.h"

#include "memory/backing_file.h"
#include "memory/core/core_file.h"
#include "memory/pagemap.h"
#include "memory/scan/kernel_values.h"
#include "memory/scan/preload_buffers.h"
#include "memory/scan/thread_memory.h"

/* arm64 ignores the top byte of an address. */
#define ARM64_POINTER_MASK (UINT64_MAX >> 8)

struct finder {
	struct process_memory *memory;
	const struct heap_listing *listing;
	GArray *unused;	      /* struct address_range: no word there keeps a block */
	GArray *excluded;     /* the same, and the heap */
	GArray *thread_parts; /* struct root, by address */
	struct roots *roots;
};

static void add_outside(struct finder *finder, struct root root)
{
	for (uint64_t at = root.range.start, end = root.range.end; at < end;) {
		const struct address_range *next = ranges_from(finder->excluded, at);

		root.range = (struct address_range){ round_up(at, WORD_BYTES),
						     round_down(next ? MIN(next->start, end) : end,
								WORD_BYTES) };
		if (root.range.start < root.range.end)
			g_array_append_val(finder->roots->all, root);
		at = next ? next->end : end;
	}
}

/* Ranges must come in order. *next is the index of the first thread's part that may still matter.
 */
static void add_range(struct finder *finder, enum root_kind kind, struct address_range range,
		      guint *next)
{
	for (; *next < finder->thread_parts->len; ++*next) {
		const struct root *part = &g_array_index(finder->thread_parts, struct root, *next);
		const struct address_range shared = { MAX(range.start, part->range.start),
						      MIN(range.end, part->range.end) };

		if (shared.start < shared.end) {
			add_outside(finder,
				    (struct root){ kind, .range = { range.start, shared.start } });
			add_outside(finder,
				    (struct root){ part->kind, part->tid, .range = shared });
			range.start = shared.end;
		}
		if (part->range.end > range.end)
			break;
	}
	add_outside(finder, (struct root){ kind, .range = range });
}

static uint64_t bytes_outside(struct address_range range, const GArray *ranges)
{
	uint64_t bytes = 0;

	while (range.start < range.end) {
		const struct address_range *next = ranges_from(ranges, range.start);
		const uint64_t end = next ? MIN(next->start, range.end) : range.end;

		bytes += end > range.start ? end - range.start : 0;
		range.start = next ? next->end : range.end;
	}
	return bytes;
}

/* Reading a device's memory may change the device. These few names under /dev are plain memory. */
static bool is_device(const struct mapping *mapping)
{
	static const char *const plain[] = { "/dev/zero", "/dev/shm/", "/dev/hugepages",
					     "/dev/ashmem" };

	for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
		if (g_str_has_prefix(mapping->name, plain[i]))
			return false;
	return g_str_has_prefix(mapping->name, "/dev/") ||
	       g_str_has_prefix(mapping->name, "/sys/") ||
	       g_str_has_prefix(mapping->name, "/dmabuf") ||
	       g_str_has_prefix(mapping->name, "anon_inode:") ||
	       g_str_has_prefix(mapping->name, "socket:");
}

/* Variables that start as zeros follow the file's other data, in a mapping of no file. */
static bool is_file_data(const struct smaps *smaps, const struct area *area)
{
	const struct mapping *before = area > smaps->areas ? &area[-1].mapping : NULL;

	if (area->mapping.inode)
		return !area->mapping.shared && !area->usage.hugetlb_bytes;
	return before && before->inode && before->writable && !before->shared &&
	       before->end == area->mapping.start;
}

/* The pages that may hold pointers, but that the page table does not list. */
static void find_unlisted(struct process_memory *memory, const struct area *area, GArray *ranges)
{
	const struct mapping *mapping = &area->mapping;

	if (!mapping->inode || is_device(mapping))
		return;
	if (memory->core) {
		if (!mapping->writable && !mapping->executable)
			ranges_add(ranges, mapping->start,
				   core_segment_at(memory->core, mapping->start)->stored_bytes);
	} else if (area->usage.hugetlb_bytes || (mapping->shared && mapping->writable)) {
		shared_memory_find(memory, area, ranges);
	} else if (!mapping->writable) {
		pagemap_find_anonymous(memory->pagemap_fd, area, ranges);
	}
}

/*
 * A core leaves out memory that was never written, but also memory that the program or the filter
 * excluded. A program's or library's data is taken to be of the first sort.
 */
static void find_missing(struct process_memory *memory, const struct area *area, GArray *ranges)
{
	const struct mapping *mapping = &area->mapping;

	if (!memory->core) {
		if (memory->status.swap_bytes && area->usage.swap_bytes)
			pagemap_find(memory->pagemap_fd, mapping, PAGE_SWAPPED, ranges);
		return;
	}

	const uint64_t start =
		mapping->start + core_segment_at(memory->core, mapping->start)->stored_bytes;
	const bool follows_file = area > memory->smaps.areas && area[-1].mapping.inode &&
				  (!mapping->inode || area[-1].mapping.inode == mapping->inode);

	if (mapping->writable && !is_device(mapping) && !follows_file)
		ranges_add(ranges, start, mapping->end - start);
}

static void add_area(struct finder *finder, const struct area *area, guint *next_part)
{
	struct process_memory *memory = finder->memory;
	const struct page_table *pages = &memory->pages;
	const enum root_kind kind = is_file_data(&memory->smaps, area) ? ROOT_STATIC : ROOT_MAPPING;
	g_autoptr(GArray) unlisted = ranges_new();
	g_autoptr(GArray) missing = ranges_new();

	if (!bytes_outside((struct address_range){ area->mapping.start, area->mapping.end },
			   finder->unused))
		return;
	for (const struct page_run *run = page_table_run_from(pages, area->mapping.start);
	     run && run < pages->runs + pages->run_count && run->range.start < area->mapping.end;
	     run++)
		add_range(finder, kind, run->range, next_part);
	find_unlisted(memory, area, unlisted);
	FOR_EACH(const struct address_range, range, unlisted) {
		add_range(finder, kind, *range, next_part);
		/* Blocks are read only from the pages that the page table lists. */
		finder->roots->unread_bytes +=
			range->end - range->start - bytes_outside(*range, finder->listing->heap);
	}
	find_missing(memory, area, missing);
	FOR_EACH(const struct address_range, range, missing)
		finder->roots->unread_bytes += bytes_outside(*range, finder->unused);
	if (area->mapping.shared && area->mapping.writable)
		finder->roots->unread_bytes += area->usage.swap_bytes;
}

static void add_value(struct roots *roots, enum root_kind kind, pid_t tid, uint64_t value)
{
	if (value)
		g_array_append_vals(roots->all, &(struct root){ kind, tid, .value = value }, 1);
}

void roots_find(struct process_memory *memory, const struct heap_listing *listing,
		const GArray *threads, struct roots *roots)
{
	g_autoptr(GArray) unused = g_array_copy(listing->records);
	g_autoptr(GArray) thread_parts = thread_memory_find(memory, threads, unused);
	g_autoptr(GArray) excluded = g_array_copy(listing->heap);
	struct finder finder = { memory, listing, unused, excluded, thread_parts, roots };
	guint next_part = 0;

	*roots = (struct roots){ .all = g_array_new(false, false, sizeof(struct root)),
				 .lacks_registers = !threads->len,
				 .pointer_mask = memory->machine == EM_AARCH64 ? ARM64_POINTER_MASK
									       : UINT64_MAX };
	preload_buffers_find(memory, unused);
	ranges_merge(unused);
	g_array_append_vals(excluded, unused->data, unused->len);
	ranges_merge(excluded);
	for (size_t i = 0; i < memory->smaps.count; i++)
		add_area(&finder, &memory->smaps.areas[i], &next_part);
	FOR_EACH(const struct thread_sample, thread, threads) {
		roots->lacks_registers |= !thread->has_registers;
		for (uint32_t i = 0; i < thread->word_count; i++)
			add_value(roots, ROOT_REGISTER, thread->tid, thread->words[i]);
	}

	const GArray *values = kernel_values(memory);

	FOR_EACH(const uint64_t, value, values)
		add_value(roots, ROOT_KERNEL, 0, *value);
}

void roots_clear(struct roots *roots)
{
	g_clear_pointer(&roots->all, g_array_unref);
}
