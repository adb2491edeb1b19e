#include "memory/process_memory.h"

#include <errno.h>
#include <fcntl.h>

#include "base/address_limit.h"
#include "base/clock.h"
#include "memory/backing_file.h"
#include "memory/core/core_file.h"
#include "memory/core/core_memory.h"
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
	memory->machine = NATIVE_MACHINE;
	memory->pages.page_bytes = getpagesize();
	/* Unlike process_vm_readv(), this file leaves pages that are shared with a fork shared. */
	memory->fd = process_open(pid, "mem", O_RDONLY);
	memory->pagemap_fd = process_open(pid, "pagemap", O_RDONLY);
	return memory;
}

static uint64_t find_live_pages(const struct area *area, GArray *ranges, const void *pagemap_fd)
{
	return pagemap_find_anonymous(*(const int *)pagemap_fd, area, ranges);
}

struct error *process_memory_limit_error(const struct memory_request *request)
{
	return error_errno(ENOMEM, "reading this heap needs more than %s",
			   format_size(request->max_own_bytes).text);
}

static bool has_room_for(const struct memory_request *request, uint64_t bytes)
{
	return !request->max_own_bytes || own_anonymous_bytes() + bytes <= request->max_own_bytes;
}

static struct error *list_live_pages(struct process_memory *memory)
{
	const pid_t pid = memory->request.pid;

	TRY(process_read_status(pid, &memory->status));
	if (!memory->status.has_memory)
		return error_new(
			"pid %d has no memory to read: it has exited, or is a kernel thread", pid);
	TRY(smaps_read(&memory->status, memory->pagemap_fd, &memory->smaps));
	if (!has_room_for(&memory->request, memory->smaps.total.anonymous_bytes / getpagesize() *
						    sizeof(struct resident_page)))
		return process_memory_limit_error(&memory->request);
	page_table_read(&memory->pages, getpagesize(), &memory->smaps, find_live_pages,
			&memory->pagemap_fd);
	return NULL;
}

struct error *process_memory_open(const struct memory_request *request, uint64_t deadline_ns,
				  struct process_memory **out)
{
	AUTO(process_memory) *memory = process_memory_open_unlisted(request->pid);

	memory->request = *request;
	memory->deadline_ns = deadline_ns;
	memory->max_reads = UINT64_MAX;
	TRY(request->core_path ? core_memory_open(memory) : list_live_pages(memory));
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
	core_file_close(memory->core);
	g_clear_pointer(&memory->files, process_files_release);
	g_clear_pointer(&memory->kernel_values, g_array_unref);
	g_free(memory);
}

struct process_files *process_memory_files(struct process_memory *memory)
{
	if (memory->files)
		return memory->files;

	struct process_files *files = memory->files = g_rc_box_new0(struct process_files);
	const pid_t pid = memory->core ? getpid() : memory->request.pid;

	files->objects = object_cache_new();
	if (failed(target_root_open(pid, &files->root)) || memory->core ||
	    failed(object_cache_scan(files->objects, pid, files->root, &files->code)))
		files->code = g_array_new(false, false, sizeof(struct code_mapping));
	return files;
}

static void clear_files(void *data)
{
	struct process_files *files = data;

	g_array_unref(files->code);
	object_cache_free(files->objects);
	g_clear_pointer(&files->root, target_root_unref);
}

void process_files_release(struct process_files *files)
{
	g_rc_box_release_full(files, clear_files);
}

static void check_limits(struct process_memory *memory)
{
	const struct memory_request *request = &memory->request;
	const uint64_t total = memory->smaps.total.anonymous_bytes;

	if ((request->cancelled && *request->cancelled) || memory->reads >= memory->max_reads ||
	    (memory->deadline_ns && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) > memory->deadline_ns))
		memory->has_stopped = true;
	if (request->max_own_bytes && clock_now_ns() >= memory->next_room_check_ns) {
		memory->next_room_check_ns = clock_now_ns() + NS_PER_MS;
		if (!has_room_for(request, 0))
			memory->has_stopped = memory->is_over_limit = true;
	}
	/* A reading takes two passes over the heap at most, unless a list is very long. */
	if (request->progress)
		request->progress(memory->bytes_read,
				  MAX(2 * total, memory->bytes_read + total / 8));
}

bool process_memory_must_stop(struct process_memory *memory)
{
	check_limits(memory);
	return memory->has_stopped;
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
	if (memory->has_stopped || address > INT64_MAX)
		return false;
	if (!memory->core && !is_resident(memory, address, address + size))
		return backing_file_read(memory, address, buffer, size);
	memory->bytes_read += MAX(size, memory->pages.page_bytes);
	if (memory->core)
		return core_memory_read(memory, address, buffer, size);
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

	if (memory->core)
		return false;
	/* The file is empty once the address space that it was opened on is gone. */
	return !memory->smaps.count || pread(memory->pagemap_fd, &entry, sizeof(entry), 0) == 0;
}

bool process_memory_is_too_doubtful(const struct process_memory *memory, uint64_t bytes)
{
	return bytes >
	       MAX(NEGLIGIBLE_BYTES, memory->smaps.total.rss_bytes / 100 * MAX_DOUBT_PERCENT);
}
