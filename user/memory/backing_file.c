#include "memory/backing_file.h"

#include <fcntl.h>

#include "memory/pagemap.h"

static bool is_code_of_file(const struct mapping *mapping)
{
	return mapping->inode && mapping->executable && !mapping->writable;
}

/* -1 unless the area maps code or a file that lives in memory alone, and has no page in swap. */
static int open_backing_file(const struct process_memory *memory, const struct area *area)
{
	struct target_root *root;

	if (!area ||
	    !((area->mapping.shared && area->mapping.writable) ||
	      is_code_of_file(&area->mapping)) ||
	    area->usage.hugetlb_bytes || area->usage.swap_bytes ||
	    failed(target_root_open(memory->request.pid, &root)))
		return -1;

	int fd = target_open_mapped(root, memory->request.pid, &area->mapping);

	target_root_unref(root);
	/* Only files in memory have seals. */
	if (fd >= 0 && !is_code_of_file(&area->mapping) && fcntl(fd, F_GET_SEALS) < 0)
		close_fd(&fd);
	return fd;
}

void shared_memory_find(const struct process_memory *memory, const struct area *area,
			GArray *ranges)
{
	const struct mapping *mapping = &area->mapping;
	AUTO_CLOSE int fd = open_backing_file(memory, area);

	if (fd < 0)
		pagemap_find(memory->pagemap_fd, mapping, PAGE_PRESENT, ranges);
	else
		ranges_add_file_data(ranges, fd, mapping->offset,
				     (struct address_range){ mapping->start, mapping->end },
				     memory->pages.page_bytes);
}

bool backing_file_read(const struct process_memory *memory, uint64_t address, void *buffer,
		       size_t size)
{
	const struct area *area = smaps_find(&memory->smaps, address);
	AUTO_CLOSE int fd = open_backing_file(memory, area);

	if (fd < 0 || size > area->mapping.end - address)
		return false;
	/* The file may end inside its last page. */
	memset(buffer, 0, size);
	return pread(fd, buffer, size, area->mapping.offset + address - area->mapping.start) > 0;
}
