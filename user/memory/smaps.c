#include "memory/smaps.h"

#include <stdlib.h>

#include "base/units.h"
#include "memory/pagemap.h"
#include "profile/figures.h"

/*
 * While the kernel counts a mapping's pages for smaps, the process's brk and mmap wait, some 30 ms
 * for each GiB. In a process larger than this we count them ourselves, a few at a time.
 */
#define MAX_SMAPS_RSS_BYTES GIB
/* smaps also takes 700 bytes for each mapping, which with this many is the slower way. */
#define MAX_SMAPS_MAPPINGS 10000
#define MAX_MISCOUNT_PERCENT 1

static const struct {
	const char *key;
	size_t offset;
} counters[] = {
	{ "Rss:", offsetof(struct usage, rss_bytes) },
	{ "Pss:", offsetof(struct usage, pss_bytes) },
	{ "Private_Clean:", offsetof(struct usage, private_bytes) },
	{ "Private_Dirty:", offsetof(struct usage, private_bytes) },
	{ "Anonymous:", offsetof(struct usage, anonymous_bytes) },
	{ "AnonHugePages:", offsetof(struct usage, huge_page_bytes) },
	{ "ShmemPmdMapped:", offsetof(struct usage, huge_page_bytes) },
	{ "FilePmdMapped:", offsetof(struct usage, huge_page_bytes) },
	{ "LazyFree:", offsetof(struct usage, lazy_free_bytes) },
	{ "Swap:", offsetof(struct usage, swap_bytes) },
	{ "Shared_Hugetlb:", offsetof(struct usage, hugetlb_bytes) },
	{ "Private_Hugetlb:", offsetof(struct usage, hugetlb_bytes) },
};

static void add_counter(const char *line, struct usage *usage)
{
	const char *value = strchrnul(line, ' ');

	/* Most counters are 0, which spares us their keys. */
	if (value[strspn(value, " ")] == '0')
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(counters); i++)
		if (g_str_has_prefix(line, counters[i].key))
			G_STRUCT_MEMBER(uint64_t, usage, counters[i].offset) +=
				strtoull(value, NULL, 10) * KIB;
}

static void add_usage(struct usage *total, const struct usage *usage)
{
	total->rss_bytes += usage->rss_bytes;
	total->anonymous_bytes += usage->anonymous_bytes;
	total->huge_page_bytes += usage->huge_page_bytes;
	total->lazy_free_bytes += usage->lazy_free_bytes;
	total->hugetlb_bytes += usage->hugetlb_bytes;
	total->pss_bytes += usage->pss_bytes;
	total->private_bytes += usage->private_bytes;
	total->fork_shared_bytes +=
		usage->anonymous_bytes - MIN(usage->anonymous_bytes, usage->private_bytes);
}

/* The kernel lists a mapping again if it grows between two reads. The later listing is right. */
static bool repeats_last(const GArray *areas, const struct mapping *mapping)
{
	return areas->len &&
	       mapping->start < g_array_index(areas, struct area, areas->len - 1).mapping.end;
}

/* The file is "smaps", or "maps", which lacks the counters. */
static struct error *read_areas(pid_t pid, const char *file, struct smaps *smaps)
{
	*smaps = (struct smaps){ 0 };
	TRY(process_read(pid, file, &smaps->text, NULL));

	GArray *areas = g_array_new(false, false, sizeof(struct area));

	for (char *line, *rest = smaps->text; (line = strsep(&rest, "\n"));) {
		struct area area = { 0 };

		if (g_ascii_isupper(*line) && areas->len) {
			add_counter(line, &g_array_index(areas, struct area, areas->len - 1).usage);
		} else if (mapping_parse(line, &area.mapping)) {
			while (repeats_last(areas, &area.mapping))
				g_array_set_size(areas, areas->len - 1);
			g_array_append_val(areas, area);
		}
	}
	smaps->count = areas->len;
	smaps->areas = (struct area *)g_array_free(areas, false);
	for (size_t i = 0; i < smaps->count; i++)
		add_usage(&smaps->total, &smaps->areas[i].usage);
	return NULL;
}

/* Returns whether the count bears out the kernel's own. */
static bool count_pages(const struct process_status *before, int pagemap_fd, struct smaps *smaps)
{
	struct usage *total = &smaps->total;
	struct process_status after;
	bool sees_huge_pages = false;

	for (struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		sees_huge_pages |= pagemap_count(pagemap_fd, area, before->rss_bytes);
		add_usage(total, &area->usage);
	}
	total->huge_page_bytes = sees_huge_pages ? total->huge_page_bytes : UNMEASURED;
	total->lazy_free_bytes = UNMEASURED;

	const uint64_t slack = before->rss_bytes / 100 * MAX_MISCOUNT_PERCENT;

	return !failed(process_read_status(before->pid, &after)) &&
	       total->rss_bytes + slack >= MIN(before->rss_bytes, after.rss_bytes) &&
	       total->rss_bytes <= MAX(before->rss_bytes, after.rss_bytes) + slack;
}

struct error *smaps_read(const struct process_status *status, int pagemap_fd, struct smaps *smaps)
{
	TRY(read_areas(status->pid, "maps", smaps));

	const bool is_large =
		status->rss_bytes > MAX_SMAPS_RSS_BYTES || smaps->count > MAX_SMAPS_MAPPINGS;

	/* Only smaps tells hugetlb pages, which are not in RSS, from others. */
	if (!is_large || status->hugetlb_bytes || !count_pages(status, pagemap_fd, smaps)) {
		smaps_clear(smaps);
		TRY(read_areas(status->pid, "smaps", smaps));
		smaps->has_sharing = true;
	}
	/* smaps adds shared memory that anyone has swapped out, and pagemap adds guard regions. */
	smaps->total.swap_bytes = status->swap_bytes;
	return NULL;
}

void smaps_clear(struct smaps *smaps)
{
	g_free(smaps->text);
	g_free(smaps->areas);
}

static int compare_address(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct area *area = element;

	return (address >= area->mapping.end) - (address < area->mapping.start);
}

const struct area *smaps_find(const struct smaps *smaps, uint64_t address)
{
	return bsearch(&address, smaps->areas, smaps->count, sizeof(struct area), compare_address);
}

bool smaps_cover(const struct smaps *smaps, uint64_t start, uint64_t size)
{
	for (uint64_t address = start; address - start < size;) {
		const struct area *area = smaps_find(smaps, address);

		if (!area)
			return false;
		address = area->mapping.end;
	}
	return true;
}
