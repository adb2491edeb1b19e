#include "target/thread_times.h"

#include "base/clock.h"
#include "base/each.h"
#include "target/process.h"

/* Listing many threads is slow, so a new thread in another namespace stays unknown this long. */
#define LIST_LIFE_NS (500 * NS_PER_MS)

static void free_tids(void *tids)
{
	if (tids)
		g_hash_table_unref(tids);
}

/* NULL if the process is in our own namespace. */
static GHashTable *list_tids(pid_t pid)
{
	if (process_pid_namespace(pid).inode == process_pid_namespace(getpid()).inode)
		return NULL;

	GHashTable *tids = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) threads = process_threads(pid);
	struct process_status status;

	FOR_EACH(const pid_t, tid, threads)
		if (!failed(process_read_status(*tid, &status)))
			g_hash_table_insert(tids, GINT_TO_POINTER(status.own_tid),
					    GINT_TO_POINTER(*tid));
	return tids;
}

static pid_t find_thread(struct thread_finder *finder, pid_t pid, pid_t own_tid)
{
	void *tids;

	if (clock_now_ns() >= finder->expires_ns) {
		thread_finder_clear(finder);
		finder->tids_by_pid = g_hash_table_new_full(NULL, NULL, NULL, free_tids);
		finder->expires_ns = clock_now_ns() + LIST_LIFE_NS;
	}
	if (!g_hash_table_lookup_extended(finder->tids_by_pid, GINT_TO_POINTER(pid), NULL, &tids)) {
		tids = list_tids(pid);
		g_hash_table_insert(finder->tids_by_pid, GINT_TO_POINTER(pid), tids);
	}
	return tids ? GPOINTER_TO_INT(g_hash_table_lookup(tids, GINT_TO_POINTER(own_tid)))
		    : own_tid;
}

struct thread_times thread_times_read(struct thread_finder *finder, pid_t pid, pid_t own_tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task/%d/schedstat", pid,
						find_thread(finder, pid, own_tid));
	g_autofree char *text = NULL;
	char *rest;

	if (!g_file_get_contents(path, &text, NULL, NULL))
		return (struct thread_times){ 0 };

	const uint64_t ran_ns = g_ascii_strtoull(text, &rest, 10);
	const uint64_t waited_ns = g_ascii_strtoull(rest, &rest, 10);

	return (struct thread_times){ true, ran_ns, waited_ns, g_ascii_strtoull(rest, NULL, 10) };
}

void thread_finder_clear(struct thread_finder *finder)
{
	g_clear_pointer(&finder->tids_by_pid, g_hash_table_unref);
	finder->expires_ns = 0;
}
