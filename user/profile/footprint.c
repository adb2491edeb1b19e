#include "profile/footprint.h"

const char *memory_kind_name(enum memory_kind kind)
{
	static const char *const names[] = {
		[MEMORY_ANONYMOUS] = "anonymous", [MEMORY_FILE] = "file",
		[MEMORY_TMPFS] = "tmpfs",	  [MEMORY_MEMFD] = "memfd",
		[MEMORY_SHARED] = "shared",	  [MEMORY_DMA_BUF] = "dma_buf",
		[MEMORY_DEVICE] = "device",
	};

	return kind < G_N_ELEMENTS(names) ? names[kind] : NULL;
}

uint64_t cgroup_memory_room(const struct cgroup_memory *cgroup)
{
	const uint64_t limit = figure_or(cgroup->limit_bytes, UINT64_MAX);
	const uint64_t used = figure_or_zero(cgroup->used_bytes);

	return limit - MIN(limit, used - MIN(used, figure_or_zero(cgroup->page_cache_bytes)));
}
