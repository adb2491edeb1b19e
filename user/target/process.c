#include "target/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/units.h"

#define MAX_COMMAND_BYTES 4096

static int open_entry(pid_t pid, const char *name, int flags)
{
	char path[128];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, flags | O_CLOEXEC);
}

static struct error *read_entry(pid_t pid, const char *name, char **contents, size_t *size)
{
	AUTO_CLOSE int fd = open_entry(pid, name, O_RDONLY);
	g_autoptr(GString) text = g_string_new(NULL);
	char piece[16 * KIB];
	ssize_t got = -1;

	while (fd >= 0 && (got = read(fd, piece, sizeof(piece))) > 0)
		g_string_append_len(text, piece, got);
	if (got < 0) {
		const int cause = errno == ENOENT ? ESRCH : errno;
		struct error *error = error_errno(cause, "cannot read the %s of pid %d", name, pid);

		return cause == ESRCH ? error : error_hint(error, "run heaptap as root");
	}
	if (size)
		*size = text->len;
	*contents = g_string_free(g_steal_pointer(&text), FALSE);
	return NULL;
}

static GArray *numbered_entries(const char *path)
{
	GArray *numbers = g_array_new(FALSE, FALSE, sizeof(pid_t));
	DIR *folder = opendir(path);

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		const pid_t number = atoi(entry->d_name);

		if (number > 0)
			g_array_append_val(numbers, number);
	}
	if (folder)
		closedir(folder);
	return numbers;
}

GArray *process_list(void)
{
	return numbered_entries("/proc");
}

GArray *process_threads(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);

	return numbered_entries(path);
}

uint64_t thread_descriptor(pid_t tid)
{
	uint64_t list_head = 0;
	size_t size;

	return syscall(SYS_get_robust_list, tid, &list_head, &size) ? 0 : list_head;
}

bool thread_has_memory(pid_t tid)
{
	AUTO_CLOSE int fd = open_entry(tid, "statm", O_RDONLY);
	char first;

	return fd >= 0 && read(fd, &first, 1) == 1 && first != '0';
}

pid_t process_live_thread(pid_t pid)
{
	if (thread_has_memory(pid))
		return pid;

	g_autoptr(GArray) threads = process_threads(pid);

	for (guint i = 0; i < threads->len; i++)
		if (thread_has_memory(g_array_index(threads, pid_t, i)))
			return g_array_index(threads, pid_t, i);
	return pid;
}

int process_open(pid_t pid, const char *name, int flags)
{
	return open_entry(process_live_thread(pid), name, flags);
}

struct error *process_read(pid_t pid, const char *name, char **contents, size_t *size)
{
	return read_entry(process_live_thread(pid), name, contents, size);
}

/* The rest of the line that starts with the key, or an empty line. */
static const char *field(const char *text, const char *key)
{
	const char *line = strstr(text, key);

	return line ? line + strlen(key) : "\n";
}

static bool next_number(const char **at, uint64_t *number)
{
	*at += strspn(*at, " \t");
	if (!g_ascii_isdigit(**at))
		return false;
	*number = strtoull(*at, (char **)at, 10);
	return true;
}

static uint64_t last_number(const char *text, const char *key)
{
	const char *at = field(text, key);
	uint64_t number = 0;

	while (next_number(&at, &number))
		;
	return number;
}

static void parse_status(const char *text, struct process_status *status)
{
	const char *name = field(text, "Name:\t");
	const char *groups = field(text, "\nGroups:");
	uint64_t group;

	*status = (struct process_status){
		.state = *field(text, "\nState:\t"),
		.pid = last_number(text, "\nTgid:"),
		.parent = last_number(text, "\nPPid:"),
		.own_pid = last_number(text, "\nNStgid:") ?: last_number(text, "\nTgid:"),
		.own_tid = last_number(text, "\nNSpid:") ?: last_number(text, "\nPid:"),
		.tracer = last_number(text, "\nTracerPid:"),
		.uid = last_number(text, "\nUid:"),
		.gid = last_number(text, "\nGid:"),
		.threads = last_number(text, "\nThreads:"),
		.context_switches = last_number(text, "\nvoluntary_ctxt_switches:") +
				    last_number(text, "\nnonvoluntary_ctxt_switches:"),
		.has_memory = strstr(text, "\nVmRSS:"),
		.rss_bytes = last_number(text, "\nVmRSS:") * KIB,
		.peak_rss_bytes = last_number(text, "\nVmHWM:") * KIB,
		.swap_bytes = last_number(text, "\nVmSwap:") * KIB,
		.hugetlb_bytes = last_number(text, "\nHugetlbPages:") * KIB,
		.file_bytes = last_number(text, "\nRssFile:") * KIB,
		.shared_bytes = last_number(text, "\nRssShmem:") * KIB,
		.descriptor_slots = last_number(text, "\nFDSize:"),
		.has_shadow_stack =
			g_str_has_prefix(field(text, "\nx86_Thread_features:\t"), "shstk"),
		.seccomp_mode = last_number(text, "\nSeccomp:"),
		.handled_signals = g_ascii_strtoull(field(text, "\nSigCgt:\t"), NULL, 16),
	};
	g_strlcpy(status->name, name, MIN(strcspn(name, "\n") + 1, sizeof(status->name)));
	while (status->group_count < PROCESS_MAX_GROUPS && next_number(&groups, &group))
		status->groups[status->group_count++] = group;
}

static struct error *read_own_status(pid_t tid, struct process_status *status)
{
	g_autofree char *text = NULL;
	struct error *error = read_entry(tid, "status", &text, NULL);

	if (text)
		parse_status(text, status);
	return error;
}

struct error *process_read_status(pid_t pid, struct process_status *status)
{
	struct process_status sibling;

	TRY(read_own_status(pid, status));
	if (status->has_memory || status->pid != pid || status->threads < 2)
		return NULL;
	/* The leader has exited, and the other threads run on. */
	TRY(read_own_status(process_live_thread(pid), &sibling));
	memcpy(sibling.name, status->name, sizeof(sibling.name));
	*status = sibling;
	return NULL;
}

struct error *process_check_proc(void)
{
	g_autofree char *self = g_file_read_link("/proc/self", NULL);

	if (self && atoi(self) == getpid())
		return NULL;
	return error_hint(error_new("/proc is not that of heaptap's pid namespace"),
			  "mount it: 'mount -t proc proc /proc', 'unshare --mount-proc' or "
			  "'nsenter --mount'");
}

uint64_t process_stat_field(pid_t pid, enum stat_field field)
{
	g_autofree char *text = NULL;

	if (failed(read_entry(pid, "stat", &text, NULL)))
		return 0;

	/* The second field is the name, which may hold anything. */
	const char *at = strrchr(text, ')');

	for (unsigned i = 2; at && i < field; i++)
		at = strchr(at + 1, ' ');
	return at ? strtoull(at, NULL, 10) : 0;
}

struct namespace_id process_pid_namespace(pid_t pid)
{
	enum {
		KERNEL_MINOR_BITS = 20
	};
	AUTO_CLOSE int fd = open_entry(pid, "ns/pid", O_PATH);
	struct stat file;

	if (fd < 0 || fstat(fd, &file))
		return (struct namespace_id){ 0 };
	return (struct namespace_id){
		(uint64_t)major(file.st_dev) << KERNEL_MINOR_BITS | minor(file.st_dev), file.st_ino
	};
}

char *process_command(pid_t pid)
{
	AUTO_CLOSE int fd = process_open(pid, "cmdline", O_RDONLY);
	char text[MAX_COMMAND_BYTES];
	const ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof(text) - 1);
	struct process_status status;

	if (size <= 0)
		return g_strdup(failed(read_own_status(pid, &status)) ? "?" : status.name);
	for (ssize_t i = 0; i < size; i++)
		text[i] = text[i] ?: ' ';
	text[size] = '\0';
	return g_strdup(g_strchomp(text));
}

char *process_title(pid_t pid)
{
	enum {
		FLAG_EXITING = 0x4,
		FLAG_FORKED_NOT_EXECED = 0x40
	};
	g_autofree char *command = process_command(pid);
	const uint64_t flags = process_stat_field(pid, STAT_FLAGS);

	return flags & FLAG_FORKED_NOT_EXECED && !(flags & FLAG_EXITING) ? g_steal_pointer(&command)
									 : NULL;
}

GArray *process_tree(pid_t root)
{
	g_autoptr(GArray) all = process_list();
	g_autoptr(GHashTable) children =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	GArray *tree = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (guint i = 0; i < all->len; i++) {
		const pid_t pid = g_array_index(all, pid_t, i);
		struct process_status status = { 0 };

		if (pid == root || pid == getpid() || failed(read_own_status(pid, &status)))
			continue;

		GArray *siblings = g_hash_table_lookup(children, GINT_TO_POINTER(status.parent));

		if (!siblings) {
			siblings = g_array_new(FALSE, FALSE, sizeof(pid_t));
			g_hash_table_insert(children, GINT_TO_POINTER(status.parent), siblings);
		}
		g_array_append_val(siblings, pid);
	}
	g_array_append_val(tree, root);
	for (guint i = 0; i < tree->len; i++) {
		const GArray *next = g_hash_table_lookup(
			children, GINT_TO_POINTER(g_array_index(tree, pid_t, i)));

		if (next)
			g_array_append_vals(tree, next->data, next->len);
	}
	return tree;
}
