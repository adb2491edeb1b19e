#include "memory/pagemap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/units.h"

/* PAGEMAP_SCAN of Linux 6.7, which older headers lack. */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
	uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
};

struct scan_result {
	struct address_range range;
	uint64_t categories;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_FILE (1 << 2)
#define SCAN_PRESENT (1 << 3)
#define SCAN_SWAPPED (1 << 4)
#define SCAN_ZERO_PAGE (1 << 5)
#define SCAN_HUGE (1 << 6)

/* The process's mmap and brk wait while we scan, so one call does only this many pages. */
#define PAGES_PER_SCAN 16384

/* Entry by entry, a sanitizer's terabytes of shadow would take minutes. */
#define SPARSE_FROM_BYTES (256 * GIB)
#define SPARSE_RATIO 256

static uint64_t read_entry(int pagemap_fd, uint64_t address)
{
	uint64_t entry;
	const uint64_t offset = address / getpagesize() * sizeof(entry);

	return pread(pagemap_fd, &entry, sizeof(entry), offset) > 0 ? entry : 0;
}

uint64_t pagemap_frame(int pagemap_fd, uint64_t address)
{
	return read_entry(pagemap_fd, address) & ENTRY_FRAME;
}

enum page_state pagemap_state(int pagemap_fd, uint64_t address)
{
	const uint64_t entry = read_entry(pagemap_fd, address);

	if (entry & ENTRY_PRESENT)
		return PAGE_PRESENT;
	return entry & ENTRY_SWAPPED ? PAGE_SWAPPED : PAGE_ABSENT;
}

/* Takes pages that are all of one kind, told by SCAN_ bits. Returns whether to go on. */
typedef bool page_visitor(struct address_range range, uint64_t categories, void *context);

/* Visits what is present or swapped, but for the zero page. Fails on a kernel without the call. */
static bool visit_by_scan(int pagemap_fd, const struct mapping *mapping, page_visitor *visit,
			  void *context)
{
	struct scan_result results[256];
	struct scan_request request = {
		.size = sizeof(request),
		.start = mapping->start,
		.end = mapping->end,
		.vec = (uintptr_t)results,
		.vec_len = G_N_ELEMENTS(results),
		.max_pages = PAGES_PER_SCAN,
		.category_inverted = SCAN_ZERO_PAGE,
		.category_mask = SCAN_ZERO_PAGE,
		.category_anyof_mask = SCAN_PRESENT | SCAN_SWAPPED,
		.return_mask = SCAN_PRESENT | SCAN_SWAPPED | SCAN_FILE | SCAN_HUGE,
	};

	while (request.start < request.end) {
		const int count = ioctl(pagemap_fd, SCAN_IOCTL, &request);

		if (count < 0)
			return request.start > mapping->start;
		for (int i = 0; i < count; i++)
			if (!visit(results[i].range, results[i].categories, context))
				return true;
		if (!count)
			break;
		request.start = MAX(request.walk_end, results[count - 1].range.end);
	}
	return true;
}

/* Reading a page of our own that was never written shows which frame is the zero page. */
static void *find_zero_frame(G_GNUC_UNUSED void *unused)
{
	AUTO_CLOSE int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	const uint64_t entry = read_entry(fd, (uintptr_t)page);

	munmap(page, 1);
	return GSIZE_TO_POINTER(entry & ENTRY_FRAME);
}

bool pagemap_is_zero_page(uint64_t entry)
{
	static GOnce once = G_ONCE_INIT;
	const uint64_t frame = entry & ENTRY_FRAME;

	return frame && frame == GPOINTER_TO_SIZE(g_once(&once, find_zero_frame, NULL));
}

static uint64_t categories_of(uint64_t entry)
{
	return (entry & ENTRY_PRESENT ? SCAN_PRESENT : SCAN_SWAPPED) |
	       (entry & ENTRY_FILE ? SCAN_FILE : 0) |
	       (entry & ENTRY_EXCLUSIVE ? 0 : SCAN_ZERO_PAGE);
}

/*
 * Only root can tell the zero page, which is not in RSS, from one that is shared with a fork, so
 * any shared page comes as SCAN_ZERO_PAGE. Entries do not show huge pages.
 */
static void visit_by_entries(int pagemap_fd, const struct mapping *mapping, page_visitor *visit,
			     void *context)
{
	const uint64_t page_bytes = getpagesize();
	uint64_t entries[2048];

	for (uint64_t at = mapping->start; at < mapping->end;) {
		const size_t wanted = MIN(G_N_ELEMENTS(entries), (mapping->end - at) / page_bytes);
		const ssize_t got = pread(pagemap_fd, entries, wanted * sizeof(*entries),
					  at / page_bytes * sizeof(*entries));

		if (got <= 0)
			return;
		for (size_t i = 0; i < got / sizeof(*entries); i++, at += page_bytes)
			if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) &&
			    !pagemap_is_zero_page(entries[i]) &&
			    !visit((struct address_range){ at, at + page_bytes },
				   categories_of(entries[i]), context))
				return;
	}
}

static bool is_too_sparse(const struct mapping *mapping, uint64_t resident_bytes)
{
	const uint64_t size = mapping->end - mapping->start;

	return size >= SPARSE_FROM_BYTES && size / SPARSE_RATIO >= resident_bytes;
}

static bool is_anonymous(uint64_t categories)
{
	return (categories & (SCAN_PRESENT | SCAN_FILE)) == SCAN_PRESENT;
}

struct anonymous_search {
	GArray *ranges;
	uint64_t wanted_bytes;
	uint64_t doubtful_bytes; /* how much more it takes of what may be the zero page */
	uint64_t found_bytes;
};

static bool append_anonymous(struct address_range range, uint64_t categories, void *context)
{
	struct anonymous_search *search = context;
	GArray *ranges = search->ranges;
	struct address_range *last =
		ranges->len ? &g_array_index(ranges, struct address_range, ranges->len - 1) : NULL;
	const bool is_doubtful = categories & SCAN_ZERO_PAGE;

	if (!is_anonymous(categories) || (is_doubtful && !search->doubtful_bytes))
		return true;
	if (last && last->end == range.start)
		last->end = range.end;
	else
		g_array_append_val(ranges, range);
	search->doubtful_bytes -= is_doubtful ? range.end - range.start : 0;
	search->found_bytes += range.end - range.start;
	return search->found_bytes < search->wanted_bytes;
}

uint64_t pagemap_find_anonymous(int pagemap_fd, const struct area *area, GArray *ranges)
{
	const struct mapping *mapping = &area->mapping;
	const uint64_t anonymous = area->usage.anonymous_bytes;
	struct anonymous_search search = { .ranges = ranges, .wanted_bytes = UINT64_MAX };

	if (anonymous == mapping->end - mapping->start) {
		append_anonymous((struct address_range){ mapping->start, mapping->end },
				 SCAN_PRESENT, &search);
		return anonymous;
	}
	if (!anonymous || visit_by_scan(pagemap_fd, mapping, append_anonymous, &search))
		return search.found_bytes;
	if (pagemap_fd < 0 || is_too_sparse(mapping, anonymous))
		return anonymous;

	/* First the pages that the process has to itself, then others up to the kernel's count. */
	search.wanted_bytes = anonymous;
	visit_by_entries(pagemap_fd, mapping, append_anonymous, &search);
	if (search.found_bytes >= anonymous)
		return anonymous;
	search = (struct anonymous_search){ .ranges = g_array_set_size(ranges, 0),
					    .wanted_bytes = anonymous,
					    .doubtful_bytes = anonymous - search.found_bytes };
	visit_by_entries(pagemap_fd, mapping, append_anonymous, &search);
	return search.found_bytes;
}

struct state_search {
	GArray *ranges;
	uint64_t category;
};

static bool append_in_state(struct address_range range, uint64_t categories, void *context)
{
	const struct state_search *search = context;

	if (categories & search->category)
		ranges_add(search->ranges, range.start, range.end - range.start);
	return true;
}

void pagemap_find(int pagemap_fd, const struct mapping *mapping, enum page_state state,
		  GArray *ranges)
{
	struct state_search search = { ranges,
				       state == PAGE_PRESENT ? SCAN_PRESENT : SCAN_SWAPPED };

	if (!visit_by_scan(pagemap_fd, mapping, append_in_state, &search))
		visit_by_entries(pagemap_fd, mapping, append_in_state, &search);
}

static bool add_to_usage(struct address_range range, uint64_t categories, void *context)
{
	struct usage *usage = context;
	const uint64_t bytes = range.end - range.start;

	*(categories & SCAN_PRESENT ? &usage->rss_bytes : &usage->swap_bytes) += bytes;
	if (is_anonymous(categories))
		usage->anonymous_bytes += bytes;
	if (categories & SCAN_PRESENT && categories & SCAN_HUGE)
		usage->huge_page_bytes += bytes;
	return true;
}

bool pagemap_count(int pagemap_fd, struct area *area, uint64_t process_rss_bytes)
{
	if (visit_by_scan(pagemap_fd, &area->mapping, add_to_usage, &area->usage))
		return true;
	if (area->mapping.readable && !is_too_sparse(&area->mapping, process_rss_bytes))
		visit_by_entries(pagemap_fd, &area->mapping, add_to_usage, &area->usage);
	return false;
}
