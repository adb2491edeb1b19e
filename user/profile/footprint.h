/* What a process costs beyond its heap: mappings, descriptors, its cgroup, and how those grow. */
#pragma once

#include "profile/figures.h"

/* Saved in profiles: add only at the end. */
enum memory_kind {
	MEMORY_ANONYMOUS,
	MEMORY_FILE, /* on a disk, so the kernel can drop its pages */
	MEMORY_TMPFS,
	MEMORY_MEMFD,
	MEMORY_SHARED, /* anonymous, System V or ashmem */
	MEMORY_DMA_BUF,
	MEMORY_DEVICE,
	MEMORY_KINDS,
};

/* As JSON has it. A value out of range gives NULL. */
const char *memory_kind_name(enum memory_kind kind);

static inline bool memory_kind_is_shared(enum memory_kind kind)
{
	return kind == MEMORY_TMPFS || kind == MEMORY_MEMFD || kind == MEMORY_SHARED;
}

#define MEMORY_GROUP_NAME_BYTES 200

/* The mappings, or the open files, of one kind and name. */
struct memory_group {
	char name[MEMORY_GROUP_NAME_BYTES]; /* ends in '*' if their names only start alike */
	enum memory_kind kind;
	uint64_t count;
	uint64_t bytes;		  /* of mappings, in RSS; of open files, outside it */
	uint64_t anonymous_bytes; /* of those; in a file, the pages that were copied on a write */
	uint64_t mapped_bytes;	  /* resident or not */
	/* Since a trace's first reading. */
	struct signed_figure added_bytes;
	struct signed_figure added_mapped_bytes;
};

/* Of the cgroups above a process that have a memory limit, the one with the least room left. */
struct cgroup_memory {
	const char *path; /* NULL if there is none, and then no figure is measured */
	struct figure limit_bytes;
	struct figure used_bytes;
	struct figure anonymous_bytes;
	struct figure shared_bytes;	/* tmpfs and shared memory */
	struct figure page_cache_bytes; /* which the kernel drops to stay within the limit */
	struct figure kernel_bytes;
};

/* What the cgroup can still take, once its page cache is dropped. */
uint64_t cgroup_memory_room(const struct cgroup_memory *cgroup);

/* Rates by the minute: 0 unless the rise is steady, and not measured if too little was seen. */
struct footprint_growth {
	struct figure pss_bytes;
	struct figure copied_bytes; /* by writes to pages that were shared since a fork */
	struct figure shared_bytes; /* of RSS */
	struct figure file_bytes;   /* of RSS */
	struct figure descriptor_bytes;
	bool has_few_descriptor_readings; /* so their rise may have been a single step */
	struct figure unjoined_threads;
	struct figure cgroup_bytes; /* that the kernel cannot drop */
	struct figure until_limit_ns;
};

/* Whether memory piles up that is in no RSS, or that leaves the RSS as it is. */
static inline bool footprint_grows_beside_rss(const struct footprint_growth *growth)
{
	return figure_or_zero(growth->copied_bytes) || figure_or_zero(growth->descriptor_bytes);
}
