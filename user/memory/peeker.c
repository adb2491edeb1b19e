#include "memory/peeker.h"

#include <fcntl.h>

#include "memory/pagemap.h"

/* About a tenth of a second's worth. The process chooses where its pointers lead. */
#define MAX_PEEKS 65536

struct peeker {
	int fd;
	int pagemap_fd;
	uint64_t peeks;
};

struct peeker *peeker_new(pid_t pid)
{
	struct peeker *peeker = g_new0(struct peeker, 1);

	peeker->fd = process_open(pid, "mem", O_RDONLY);
	peeker->pagemap_fd = process_open(pid, "pagemap", O_RDONLY);
	return peeker;
}

void peeker_free(struct peeker *peeker)
{
	if (!peeker)
		return;
	close_fd(&peeker->fd);
	close_fd(&peeker->pagemap_fd);
	g_free(peeker);
}

bool peek(struct peeker *peeker, uint64_t address, void *buffer, size_t size)
{
	return ++peeker->peeks <= MAX_PEEKS &&
	       pagemap_state(peeker->pagemap_fd, address) == PAGE_PRESENT &&
	       pread(peeker->fd, buffer, size, address) == (ssize_t)size;
}

uint64_t peek_word(struct peeker *peeker, uint64_t address)
{
	uint64_t word;

	return address % sizeof(word) == 0 && peek(peeker, address, &word, sizeof(word)) ? word : 0;
}
