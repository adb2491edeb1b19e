#include "memory/process_memory.h"

#include <fcntl.h>

#include "base/clock.h"
#include "memory/pagemap.h"
#include "target/process.h"

#define READS_BETWEEN_CHECKS 64
#define MAX_DOUBT_PERCENT 2

struct error *survey_start(const struct memory_request *request, uint64_t deadline_ns,
			   struct survey **out)
{
	struct process_status status;

	TRY(process_read_status(request->pid, &status));
	if (!status.has_memory)
		return error_new(
			"pid %d has no memory to read: it has exited, or is a kernel thread",
			request->pid);

	AUTO(survey) *survey = g_new0(struct survey, 1);

	survey->status = status;
	survey->request = request;
	survey->deadline_ns = deadline_ns;
	/* Unlike process_vm_readv(), this file leaves pages that are shared with a fork shared. */
	survey->memory_fd = process_open(request->pid, "mem", O_RDONLY);
	survey->pagemap_fd = process_open(request->pid, "pagemap", O_RDONLY);
	TRY(smaps_read(&status, survey->pagemap_fd, &survey->smaps));
	page_table_read(&survey->pages, survey->pagemap_fd, &survey->smaps);
	*out = g_steal_pointer(&survey);
	return NULL;
}

void survey_free(struct survey *survey)
{
	if (!survey)
		return;
	close_fd(&survey->memory_fd);
	close_fd(&survey->pagemap_fd);
	page_table_clear(&survey->pages);
	smaps_clear(&survey->smaps);
	g_free(survey);
}

static void check_limits(struct survey *survey)
{
	const struct memory_request *request = survey->request;
	const uint64_t total = survey->smaps.total.anonymous_bytes;

	if ((request->cancelled && *request->cancelled) ||
	    (survey->deadline_ns && clock_read_ns(CLOCK_THREAD_CPUTIME_ID) > survey->deadline_ns))
		survey->has_stopped = true;
	/* It takes two passes over the heap at most, unless a list is very long. */
	if (request->progress)
		request->progress(survey->bytes_read,
				  MAX(2 * total, survey->bytes_read + total / 8));
}

static bool is_resident(struct survey *survey, uint64_t address, uint64_t end)
{
	while (address < end) {
		const struct page_run *run = page_table_run_from(&survey->pages, address);

		if (run && run->range.start <= address) {
			address = run->range.end;
			continue;
		}

		/* The heap may have grown since the start. */
		const enum page_state state = pagemap_state(survey->pagemap_fd, address);

		/* Guards look swapped too, and so do pages that the kernel is moving. */
		survey->met_swap |= state == PAGE_SWAPPED && survey->status.swap_bytes;
		if (state != PAGE_PRESENT)
			return false;
		address = round_up(address + 1, survey->pages.page_bytes);
	}
	return true;
}

bool survey_read(struct survey *survey, uint64_t address, void *buffer, size_t size)
{
	if (++survey->reads % READS_BETWEEN_CHECKS == 0)
		check_limits(survey);
	if (survey->has_stopped || address > INT64_MAX ||
	    !is_resident(survey, address, address + size))
		return false;
	survey->bytes_read += MAX(size, survey->pages.page_bytes);
	return pread(survey->memory_fd, buffer, size, address) == (ssize_t)size;
}

bool survey_outlived_process(const struct survey *survey)
{
	uint64_t entry;

	/* The file is empty once the address space that it was opened on is gone. */
	return !survey->smaps.count || pread(survey->pagemap_fd, &entry, sizeof(entry), 0) == 0;
}

bool survey_is_too_doubtful(const struct survey *survey, uint64_t bytes)
{
	return bytes >
	       MAX(NEGLIGIBLE_BYTES, survey->smaps.total.rss_bytes / 100 * MAX_DOUBT_PERCENT);
}
