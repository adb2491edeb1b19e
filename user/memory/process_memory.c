#include "memory/process_memory.h"

#include <fcntl.h>

#include "base/clock.h"
#include "memory/pagemap.h"
#include "target/process.h"

#define READS_BETWEEN_CHECKS 64
#define MAX_DOUBT_PERCENT 2
/* About a tenth of a second's worth. The process chooses where its pointers lead. */
#define MAX_UNLISTED_READS 65536

struct process_memory *process_memory_open_unlisted(pid_t pid)
{
	struct process_memory *memory = g_new0(struct process_memory, 1);

	memory->request.pid = pid;
	memory->owner = g_thread_self();
	memory->max_reads = MAX_UNLISTED_READS;
	memory->pages.page_bytes = getpagesize();
	/* Unlike process_vm_readv(), this file leaves pages that are shared with a fork shared. */
	memory->fd = process_open(pid, "mem", O_RDONLY);
	memory->pagemap_fd = process_open(pid, "pagemap", O_RDONLY);
	return memory;
}

struct error *process_memory_open(const struct memory_request *request, uint64_t deadline_ns,
				  struct process_memory **out)
{
	struct process_status status;

	TRY(process_read_status(request->pid, &status));
	if (!status.has_memory)
		return error_new(
			"pid %d has no memory to read: it has exited, or is a kernel thread",
			request->pid);

	AUTO(process_memory) *memory = process_memory_open_unlisted(request->pid);

	memory->status = status;
	memory->request = *request;
	memory->deadline_ns = deadline_ns;
	memory->max_reads = UINT64_MAX;
	TRY(smaps_read(&status, memory->pagemap_fd, &memory->smaps));
	page_table_read(&memory->pages, memory->pagemap_fd, &memory->smaps);
	*out = g_steal_pointer(&memory);
	return NULL;
}

void process_memory_close(struct process_memory *memory)
{
	if (!memory)
		return;
	close_fd(&memory->fd);
	close_fd(&memory->pagemap_fd);
	page_table_clear(&memory->pages);
	smaps_clear(&memory->smaps);
	g_free(memory);
}

static void check_limits(struct process_memory *memory)
{
	const struct memory_request *request = &memory->request;
	const uint64_t total = memory->smaps.total.anonymous_bytes;

	if ((request->cancelled && *request->cancelled) || memory->reads >= memory->max_reads ||
	    (memory->deadline_ns && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) > memory->deadline_ns))
		memory->has_stopped = true;
	/* A reading takes two passes over the heap at most, unless a list is very long. */
	if (request->progress)
		request->progress(memory->bytes_read,
				  MAX(2 * total, memory->bytes_read + total / 8));
}

static bool is_resident(struct process_memory *memory, uint64_t address, uint64_t end)
{
	while (address < end) {
		const struct page_run *run = page_table_run_from(&memory->pages, address);

		if (run && run->range.start <= address) {
			address = run->range.end;
			continue;
		}

		/* The heap may have grown since the start. */
		const enum page_state state = pagemap_state(memory->pagemap_fd, address);

		/* Guards look swapped too, and so do pages that the kernel is moving. */
		memory->met_swap |= state == PAGE_SWAPPED && memory->status.swap_bytes;
		if (state != PAGE_PRESENT)
			return false;
		address = round_up(address + 1, memory->pages.page_bytes);
	}
	return true;
}

bool process_memory_read(struct process_memory *memory, uint64_t address, void *buffer, size_t size)
{
	if (++memory->reads % READS_BETWEEN_CHECKS == 0 && memory->owner == g_thread_self())
		check_limits(memory);
	if (memory->has_stopped || address > INT64_MAX ||
	    !is_resident(memory, address, address + size))
		return false;
	memory->bytes_read += MAX(size, memory->pages.page_bytes);
	return pread(memory->fd, buffer, size, address) == (ssize_t)size;
}

uint64_t process_memory_word(struct process_memory *memory, uint64_t address)
{
	uint64_t word;

	return address % sizeof(word) == 0 &&
			       process_memory_read(memory, address, &word, sizeof(word))
		       ? word
		       : 0;
}

bool process_memory_is_stale(const struct process_memory *memory)
{
	uint64_t entry;

	/* The file is empty once the address space that it was opened on is gone. */
	return !memory->smaps.count || pread(memory->pagemap_fd, &entry, sizeof(entry), 0) == 0;
}

bool process_memory_is_too_doubtful(const struct process_memory *memory, uint64_t bytes)
{
	return bytes >
	       MAX(NEGLIGIBLE_BYTES, memory->smaps.total.rss_bytes / 100 * MAX_DOUBT_PERCENT);
}
