#include "engine/preload/follow/descendants.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "profile/profile.h"
#include "target/process.h"
#include "target/signal_relay.h"

#define SCAN_PERIOD_NS NS_PER_S
/* A scan reads all of /proc, and must not take more than a hundredth of a core. */
#define IDLE_PER_SCAN 100
#define MAX_GENERATIONS 1024

struct descendants {
	GArray *inherited;   /* heaptap's children from before the command, as from 2> >(tee log) */
	GHashTable *unknown; /* the pids that were unknown at the last scan */
	uint64_t next_scan_ns;
	bool was_urgent;
	bool found_none;
};

/* heaptap's children, except the signal relay. NULL on a kernel that does not list children. */
static GArray *list_children(void)
{
	g_autofree char *name = g_strdup_printf("task/%d/children", getpid());
	g_autofree char *text = NULL;

	if (failed(process_read(getpid(), name, &text, NULL)))
		return NULL;

	GArray *children = g_array_new(FALSE, FALSE, sizeof(pid_t));
	pid_t child;

	for (char *rest = text; (child = strtol(rest, &rest, 10));)
		if (!is_relay(child))
			g_array_append_val(children, child);
	return children;
}

struct descendants *descendants_new(pid_t command)
{
	struct descendants *descendants = g_new0(struct descendants, 1);
	g_autoptr(GArray) children = list_children();

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	descendants->inherited = g_array_new(FALSE, FALSE, sizeof(pid_t));
	descendants->unknown = g_hash_table_new(NULL, NULL);
	descendants->next_scan_ns = clock_now_ns() + SCAN_PERIOD_NS;
	if (!children)
		return descendants;
	FOR_EACH(const pid_t, child, children)
		if (*child != command)
			g_array_append_val(descendants->inherited, *child);
	return descendants;
}

void descendants_free(struct descendants *descendants)
{
	if (!descendants)
		return;
	g_array_unref(descendants->inherited);
	g_hash_table_unref(descendants->unknown);
	g_free(descendants);
}

bool descendants_predate_command(const struct descendants *descendants, pid_t pid)
{
	FOR_EACH(const pid_t, child, descendants->inherited)
		if (*child == pid)
			return true;
	return false;
}

bool is_descendant(pid_t pid, pid_test is_known, const void *context)
{
	struct process_status status;
	pid_t ancestor = pid;

	for (int i = 0; i < MAX_GENERATIONS && ancestor > 0; i++) {
		if (is_known(ancestor, context))
			return true;
		if (!failed(process_read_status(ancestor, &status)))
			ancestor = status.parent;
		else /* An ancestor has just ended, and its children have a new parent. */
			ancestor = ancestor == pid ? 0 : pid;
		if (ancestor == getpid())
			return true;
	}
	return false;
}

static GHashTable *living_descendants(const struct descendants *descendants)
{
	g_autoptr(GArray) tree = process_tree(getpid());
	GHashTable *pids = g_hash_table_new(NULL, NULL);

	FOR_EACH(const pid_t, pid, tree)
		if (*pid != getpid() && !is_relay(*pid))
			g_hash_table_add(pids, GINT_TO_POINTER(*pid));
	FOR_EACH(const pid_t, child, descendants->inherited) {
		g_autoptr(GArray) theirs = process_tree(*child);

		FOR_EACH(const pid_t, pid, theirs)
			g_hash_table_remove(pids, GINT_TO_POINTER(*pid));
	}
	return pids;
}

static bool may_have_children(void)
{
	g_autoptr(GArray) children = list_children();

	return !children || children->len;
}

static bool is_running(pid_t pid)
{
	struct process_status status;

	return !failed(process_read_status(pid, &status)) && status.has_memory;
}

GArray *descendants_find_unknown(struct descendants *descendants, enum scan_urgency urgency,
				 pid_test is_known, const void *context)
{
	GArray *lasting = g_array_new(FALSE, FALSE, sizeof(pid_t));
	const uint64_t start_ns = clock_now_ns();
	const bool is_urgent = urgency == SCAN_URGENT;
	const bool is_last = urgency == SCAN_LAST && may_have_children();
	const bool is_due = start_ns >= descendants->next_scan_ns;
	const bool has_become_urgent = is_urgent && !descendants->was_urgent && may_have_children();

	descendants->was_urgent = is_urgent;
	if (!is_due && !has_become_urgent && !is_last)
		return lasting;

	const uint64_t start_cpu_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	GHashTable *unknown = living_descendants(descendants);
	GHashTableIter each;
	void *key;

	descendants->found_none = !g_hash_table_size(unknown);
	g_hash_table_iter_init(&each, unknown);
	while (g_hash_table_iter_next(&each, &key, NULL)) {
		const pid_t pid = GPOINTER_TO_INT(key);

		if (is_known(pid, context) || !is_running(pid))
			g_hash_table_iter_remove(&each);
		else if (is_last || (is_due && g_hash_table_contains(descendants->unknown, key)))
			g_array_append_val(lasting, pid);
	}
	g_hash_table_unref(descendants->unknown);
	descendants->unknown = unknown;

	const uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns;

	descendants->next_scan_ns = start_ns + MAX(SCAN_PERIOD_NS, cost_ns * IDLE_PER_SCAN);
	return lasting;
}

bool descendants_are_gone(const struct descendants *descendants)
{
	return descendants->found_none || !may_have_children();
}
