#include "memory/scan/threads.h"

struct thread_reader {
	pid_t pid;
};

struct error *thread_reader_new(const struct memory_request *request, bool stops,
				struct thread_reader **out)
{
	if (stops)
		return error_new("stopping a process is not supported");
	*out = g_memdup2(&(struct thread_reader){ request->pid }, sizeof(**out));
	return NULL;
}

void thread_reader_free(struct thread_reader *reader)
{
	g_free(reader);
}

GArray *thread_reader_sample(struct thread_reader *reader)
{
	g_autoptr(GArray) tids = process_threads(reader->pid);
	GArray *threads = g_array_new(false, false, sizeof(struct thread_sample));

	FOR_EACH(const pid_t, tid, tids)
		g_array_append_vals(threads, &(struct thread_sample){ .tid = *tid }, 1);
	return threads;
}

bool thread_reader_was_still(G_GNUC_UNUSED struct thread_reader *reader)
{
	return false;
}
