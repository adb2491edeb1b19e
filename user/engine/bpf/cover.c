#include "engine/bpf/cover.h"

#include <errno.h>

#include "target/process.h"

struct carrier {
	pid_t tid;
	GArray *fds; /* one for each of the cover's events */
};

static void carrier_free(void *data)
{
	struct carrier *carrier = data;

	for (guint i = 0; i < carrier->fds->len; i++)
		close(g_array_index(carrier->fds, int, i));
	g_array_unref(carrier->fds);
	g_free(carrier);
}

void cover_init(struct cover *cover, pid_t pid, unsigned wanted_threads)
{
	*cover = (struct cover){ pid, wanted_threads, g_ptr_array_new(),
				 g_ptr_array_new_with_free_func(carrier_free),
				 g_hash_table_new(NULL, NULL) };
}

void cover_clear(struct cover *cover)
{
	g_ptr_array_unref(cover->carriers);
	g_ptr_array_unref(cover->events);
	g_hash_table_unref(cover->leaving);
}

bool cover_add(struct cover *cover, struct probe_event *event)
{
	if (g_ptr_array_find(cover->events, event, NULL))
		return false;
	g_ptr_array_add(cover->events, event);
	return true;
}

static gboolean has_tid(gconstpointer carrier, gconstpointer tid)
{
	return ((const struct carrier *)carrier)->tid == GPOINTER_TO_INT(tid);
}

static bool find_carrier(const struct cover *cover, pid_t tid, guint *index)
{
	return g_ptr_array_find_with_equal_func(cover->carriers, GINT_TO_POINTER(tid), has_tid,
						index);
}

/* Returns 0 or an errno. */
static int open_missing(const struct cover *cover, struct carrier *carrier)
{
	while (carrier->fds->len < cover->events->len) {
		const int fd =
			probe_event_open(cover->events->pdata[carrier->fds->len], carrier->tid);

		if (fd < 0)
			return errno;
		g_array_append_val(carrier->fds, fd);
	}
	return 0;
}

/* The oldest threads come first, and are the likeliest to stay. */
static int recruit(struct cover *cover)
{
	g_autoptr(GArray) threads = process_threads(cover->pid);

	for (guint i = 0; i < threads->len && cover->carriers->len < cover->wanted_threads; i++) {
		const pid_t tid = g_array_index(threads, pid_t, i);

		if (find_carrier(cover, tid, NULL) ||
		    g_hash_table_contains(cover->leaving, GINT_TO_POINTER(tid)))
			continue;

		struct carrier *carrier = g_new(struct carrier, 1);

		*carrier = (struct carrier){ tid, g_array_new(FALSE, FALSE, sizeof(int)) };

		const int cause = open_missing(cover, carrier);

		if (!cause) {
			g_ptr_array_add(cover->carriers, carrier);
			continue;
		}
		carrier_free(carrier);
		if (cause != ESRCH)
			return cause;
	}
	return cover->carriers->len ? 0 : ESRCH;
}

struct error *cover_refresh(struct cover *cover)
{
	int cause = 0;

	if (!cover->events->len)
		return NULL;
	for (guint i = cover->carriers->len; i-- && !cause;) {
		cause = open_missing(cover, cover->carriers->pdata[i]);
		if (cause == ESRCH) {
			g_ptr_array_remove_index(cover->carriers, i);
			cause = 0;
		}
	}
	if (!cause && cover->carriers->len < cover->wanted_threads)
		cause = recruit(cover);
	if (!cause)
		return NULL;
	return error_hint(error_errno(cause, "cannot put probes on pid %d", cover->pid),
			  cause == EMFILE ? "raise 'ulimit -Hn'" : "see 'heaptap doctor %d'",
			  cover->pid);
}

GArray *cover_dead_carriers(const struct cover *cover)
{
	GArray *dead = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (guint i = 0; i < cover->carriers->len; i++) {
		const struct carrier *carrier = cover->carriers->pdata[i];

		if (!thread_has_memory(carrier->tid))
			g_array_append_val(dead, carrier->tid);
	}
	return dead;
}

struct error *cover_relieve(struct cover *cover, pid_t tid, bool *has_lapsed)
{
	guint index;

	if (!find_carrier(cover, tid, &index))
		return NULL;

	g_autoptr(GArray) dead = cover_dead_carriers(cover);

	*has_lapsed = dead->len == cover->carriers->len;

	/* The new events first, so that the breakpoints never go. */
	struct carrier *old = g_ptr_array_steal_index(cover->carriers, index);
	struct error *error = cover_refresh(cover);

	carrier_free(old);
	return error;
}

void cover_after_exec(struct cover *cover)
{
	g_hash_table_remove_all(cover->leaving);
	for (guint i = cover->carriers->len; i--;) {
		const pid_t tid = ((const struct carrier *)cover->carriers->pdata[i])->tid;

		if (tid != cover->pid)
			failed(cover_relieve(cover, tid, &(bool){ false }));
	}
}

void cover_empty(struct cover *cover)
{
	g_ptr_array_set_size(cover->carriers, 0);
	g_ptr_array_set_size(cover->events, 0);
}
