/* A process's mappings, with the kernel's count of their pages. */
#pragma once

#include "target/maps.h"
#include "target/process.h"

struct usage {
	uint64_t rss_bytes;
	uint64_t anonymous_bytes; /* of rss_bytes */
	uint64_t huge_page_bytes; /* of rss_bytes */
	uint64_t lazy_free_bytes; /* of rss_bytes */
	uint64_t swap_bytes;
	uint64_t hugetlb_bytes;
	/* These three mean nothing unless has_sharing. */
	uint64_t pss_bytes;
	uint64_t private_bytes;
	uint64_t fork_shared_bytes; /* only in a total */
};

struct area {
	struct mapping mapping;
	struct usage usage;
};

struct smaps {
	char *text; /* holds the names */
	struct area *areas;
	size_t count;
	struct usage total;
	bool has_sharing; /* false in a large process */
};

/* In a large process, the total's huge_page_bytes and lazy_free_bytes may be UNMEASURED. */
struct error *smaps_read(const struct process_status *status, int pagemap_fd, struct smaps *smaps);
void smaps_clear(struct smaps *smaps);

/* The area that holds an address, or NULL. */
const struct area *smaps_find(const struct smaps *smaps, uint64_t address);
/* Whether all of these bytes are mapped. */
bool smaps_cover(const struct smaps *smaps, uint64_t start, uint64_t size);
