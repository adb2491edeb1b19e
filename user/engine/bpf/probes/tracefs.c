#include "engine/bpf/probes/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "base/log.h"
#include "engine/bpf/probes/perf_event.h"
#include "target/process.h"

#define GROUP_PREFIX "heaptap_"
#define INITIAL_PID_NAMESPACE 0xeffffffcU

struct tracefs {
	int folder;
	int definitions;
	char *group;
	GMutex lock;	    /* for events, which any thread may remove */
	GHashTable *events; /* from the id to "GROUP/NAME" */
};

/* Pids repeat over time and across namespaces, so the name also holds those two. */
static char *group_of(uint64_t pid_namespace, pid_t pid)
{
	return g_strdup_printf(GROUP_PREFIX "%" PRIu64 "_%d_%" PRIu64, pid_namespace, pid,
			       process_stat_field(pid, STAT_START_TIME));
}

static bool namespace_is_empty(uint64_t pid_namespace)
{
	g_autoptr(GArray) all = process_list();

	for (guint i = 0; i < all->len; i++)
		if (process_pid_namespace(g_array_index(all, pid_t, i)).inode == pid_namespace)
			return false;
	return true;
}

/* Answers true only if certain: a kernel may remove an event's sites while they are in use. */
static bool owner_is_gone(const char *event)
{
	const uint64_t own_namespace = process_pid_namespace(getpid()).inode;
	char *at;
	const uint64_t pid_namespace = strtoull(event + strlen(GROUP_PREFIX), &at, 10);
	const pid_t pid = *at == '_' ? atoi(at + 1) : 0;
	struct process_status status;

	if (pid_namespace != own_namespace)
		return own_namespace == INITIAL_PID_NAMESPACE && namespace_is_empty(pid_namespace);

	g_autofree char *group = group_of(pid_namespace, pid);

	return !g_str_has_prefix(event, group) || failed(process_read_status(pid, &status)) ||
	       (status.state == 'Z' && status.threads == 1);
}

/* The kernel takes one command from each write. */
static bool command(const struct tracefs *tracefs, const char *text)
{
	return write(tracefs->definitions, text, strlen(text)) >= 0;
}

static void remove_event(const struct tracefs *tracefs, const char *event)
{
	g_autofree char *text = g_strdup_printf("-:%s\n", event);

	if (!command(tracefs, text))
		log_debug("cannot remove the event %s: %s", event, strerror(errno));
}

static char *read_file(const struct tracefs *tracefs, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d/%s", tracefs->folder, name);
	char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return text;
}

static void remove_orphans(const struct tracefs *tracefs)
{
	g_autofree char *text = read_file(tracefs, "uprobe_events");
	g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
	const char *previous = "";

	/* A line is "p:GROUP/NAME PATH:OFFSET", and an event has one for each site. */
	for (char **line = lines; *line; line++) {
		char *event = strchr(*line, ':');

		if (!event || !g_str_has_prefix(++event, GROUP_PREFIX))
			continue;
		event[strcspn(event, " ")] = '\0';
		if (!g_str_equal(event, previous) && owner_is_gone(event))
			remove_event(tracefs, event);
		previous = event;
	}
}

/* A mount that is there already comes first: on old kernels a new one resets its owner and mode. */
static int open_folder(void)
{
	static const char *const places[] = { "/sys/kernel/tracing", "/sys/kernel/debug/tracing" };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
		int folder = open(places[i], O_PATH | O_CLOEXEC);

		if (folder >= 0 && !faccessat(folder, "uprobe_events", W_OK, AT_EACCESS))
			return folder;
		close_fd(&folder);
	}

	AUTO_CLOSE int context = fsopen("tracefs", FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -1;
	return fsmount(context, FSMOUNT_CLOEXEC, 0);
}

static struct error *explain_refusal(int cause)
{
	if (cause == EPERM || cause == EACCES)
		return error_hint(error_errno(EPERM, "cannot define uprobes in tracefs"),
				  "run heaptap as root, with CAP_SYS_ADMIN");
	return error_hint(error_errno(cause, "this kernel has no uprobes"),
			  "it needs CONFIG_UPROBE_EVENTS; 'heaptap run --engine preload' does not");
}

struct error *tracefs_open(struct tracefs **out)
{
	AUTO(tracefs) *tracefs = g_new0(struct tracefs, 1);

	tracefs->events = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_mutex_init(&tracefs->lock);
	tracefs->group = group_of(process_pid_namespace(getpid()).inode, getpid());
	tracefs->definitions = -1;
	tracefs->folder = open_folder();
	/* Never O_TRUNC, which removes everyone's events. */
	if (tracefs->folder >= 0)
		tracefs->definitions =
			openat(tracefs->folder, "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC);
	if (tracefs->definitions < 0)
		return explain_refusal(errno);
	remove_orphans(tracefs);
	*out = g_steal_pointer(&tracefs);
	return NULL;
}

void tracefs_close(struct tracefs *tracefs)
{
	if (!tracefs)
		return;

	g_autoptr(GList) events = g_hash_table_get_values(tracefs->events);

	for (const GList *event = events; event; event = event->next)
		remove_event(tracefs, event->data);
	g_hash_table_unref(tracefs->events);
	g_mutex_clear(&tracefs->lock);
	close_fd(&tracefs->definitions);
	close_fd(&tracefs->folder);
	g_free(tracefs->group);
	g_free(tracefs);
}

static struct error *define(struct tracefs *tracefs, const char *event, int file_fd,
			    const uint64_t *offsets, size_t count, bool on_return,
			    uint32_t *event_id)
{
	for (size_t i = 0; i < count; i++) {
		g_autofree char *text =
			g_strdup_printf("%c:%s /proc/self/fd/%d:0x%" PRIx64 "\n",
					on_return ? 'r' : 'p', event, file_fd, offsets[i]);

		if (!command(tracefs, text))
			return error_errno(errno, "cannot define a uprobe at 0x%" PRIx64,
					   offsets[i]);
	}

	g_autofree char *name = g_strdup_printf("events/%s/id", event);
	g_autofree char *id = read_file(tracefs, name);

	if (!id)
		return error_new("cannot read %s in tracefs", name);
	*event_id = strtoul(id, NULL, 10);
	return NULL;
}

struct error *tracefs_define(struct tracefs *tracefs, int file_fd, const uint64_t *offsets,
			     size_t count, bool on_return, uint32_t *event_id)
{
	static atomic_uint defined;
	g_autofree char *event = g_strdup_printf("%s/e%u", tracefs->group, defined++);
	struct error *error = define(tracefs, event, file_fd, offsets, count, on_return, event_id);

	if (error) {
		remove_event(tracefs, event);
		return error;
	}
	g_mutex_lock(&tracefs->lock);
	g_hash_table_insert(tracefs->events, GUINT_TO_POINTER(*event_id), g_steal_pointer(&event));
	g_mutex_unlock(&tracefs->lock);
	return NULL;
}

void tracefs_remove(struct tracefs *tracefs, uint32_t event_id)
{
	g_autofree void *event = NULL;

	g_mutex_lock(&tracefs->lock);
	g_hash_table_steal_extended(tracefs->events, GUINT_TO_POINTER(event_id), NULL, &event);
	g_mutex_unlock(&tracefs->lock);
	remove_event(tracefs, event);
}

int tracefs_event_open(uint32_t event_id, pid_t tid, unsigned flags)
{
	/* Breakpoints and programs also work for a disabled event, which costs less. */
	struct perf_event_attr event = { .type = PERF_TYPE_TRACEPOINT,
					 .size = sizeof(event),
					 .config = event_id,
					 .disabled = true,
					 .enable_on_exec = !!(flags & EVENT_DEFERRED) };

	return perf_event_open_on(flags & EVENT_HERITABLE ? perf_event_heritable(event) : event,
				  tid);
}
