#include "target/files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/each.h"
#include "target/process.h"

#define NOBODY 65534

struct rights {
	uid_t uid;
	gid_t gid;
	int group_count;
	gid_t groups[PROCESS_MAX_GROUPS];
};

struct target_root {
	pid_t pid;
	int fd;
	char *path; /* in heaptap's own namespace, or NULL */
	struct rights rights;
	struct target_root *lender; /* which then owns fd and path */
};

struct error *target_root_open(pid_t pid, struct target_root **out)
{
	struct process_status status;

	TRY(process_read_status(pid, &status));

	const int fd = process_open(pid, "root", O_PATH | O_DIRECTORY);

	if (fd < 0)
		return error_hint(error_errno(errno, "cannot reach the files of pid %d", pid),
				  "run heaptap as root");

	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);

	*out = g_atomic_rc_box_new0(struct target_root);
	(*out)->path = g_file_read_link(link, NULL);
	(*out)->pid = pid;
	(*out)->fd = fd;
	(*out)->rights = (struct rights){ status.uid, status.gid, (int)status.group_count, { 0 } };
	memcpy((*out)->rights.groups, status.groups, sizeof(status.groups));
	return NULL;
}

struct target_root *target_root_borrow(struct target_root *lender)
{
	if (!lender || lender->lender)
		return target_root_ref(lender);

	struct target_root *root = g_atomic_rc_box_dup(sizeof(*lender), lender);

	root->rights = (struct rights){ .uid = NOBODY, .gid = NOBODY };
	root->lender = target_root_ref(lender);
	return root;
}

struct target_root *target_root_ref(struct target_root *root)
{
	return root ? g_atomic_rc_box_acquire(root) : NULL;
}

static void close_root(void *data)
{
	struct target_root *root = data;

	if (root->lender) {
		target_root_unref(root->lender);
		return;
	}
	g_free(root->path);
	close(root->fd);
}

void target_root_unref(struct target_root *root)
{
	if (root)
		g_atomic_rc_box_release_full(root, close_root);
}

char *target_own_path(const struct target_root *root, char *path)
{
	if (!root || !root->path || !g_str_has_prefix(path, root->path))
		return path;

	char *tail = path + strlen(root->path);

	return *tail == '/' ? tail : path;
}

static bool has_groups(const struct rights *rights)
{
	gid_t groups[PROCESS_MAX_GROUPS];

	return getgroups(PROCESS_MAX_GROUPS, groups) == rights->group_count &&
	       !memcmp(groups, rights->groups, rights->group_count * sizeof(gid_t));
}

/* For this thread alone: libc's setgroups would change them all. False unless all took effect. */
static bool assume(const struct rights *rights)
{
	const bool is_in_groups =
		!syscall(SYS_setgroups, rights->group_count, rights->groups) || has_groups(rights);

	setfsgid(rights->gid);
	setfsuid(rights->uid);
	/* These two report no failure, but an invalid id makes them tell the current one. */
	return is_in_groups && (gid_t)setfsgid(-1) == rights->gid &&
	       (uid_t)setfsuid(-1) == rights->uid;
}

/* Takes an O_PATH descriptor, since even opening a device or a FIFO can do harm. */
static int reopen_if_regular(int path_fd)
{
	AUTO_CLOSE int handle = path_fd;
	struct stat file;
	char link[32];

	if (handle < 0 || fstat(handle, &file))
		return -1;
	/* The files of /proc and its kin that block a reader claim to be empty. */
	if (!S_ISREG(file.st_mode) || !file.st_size) {
		errno = EINVAL;
		return -1;
	}
	snprintf(link, sizeof(link), "/proc/self/fd/%d", handle);
	return open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static int open_in_root(const struct target_root *root, const char *path)
{
	const struct open_how how = { .flags = O_PATH | O_CLOEXEC,
				      .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
	int fd = -1;

	/* The kernel gives up on ".." whenever anything on the machine is renamed meanwhile. */
	for (int tries = 0; tries < 8 && fd < 0 && (!tries || errno == EAGAIN); tries++)
		fd = (int)syscall(SYS_openat2, root->fd, path, &how, sizeof(how));
	return reopen_if_regular(fd);
}

int target_open(const struct target_root *root, const char *path)
{
	if (!root) {
		errno = ESRCH;
		return -1;
	}
	if (root->rights.uid == geteuid())
		return open_in_root(root, path);

	struct rights own = { .uid = geteuid(), .gid = getegid() };

	own.group_count = MAX(getgroups(PROCESS_MAX_GROUPS, own.groups), 0);

	const bool has_dropped = assume(&root->rights);
	const int fd = has_dropped ? open_in_root(root, path) : -1;
	const int cause = has_dropped ? errno : EACCES;

	assume(&own);
	errno = cause;
	return fd;
}

static int keep_if_mapped(int fd, const struct mapping *mapping)
{
	struct stat file;

	if (fd >= 0 && (fstat(fd, &file) || !mapping_has_inode(mapping, file.st_ino))) {
		close_fd(&fd);
		errno = ESTALE;
	}
	return fd;
}

static int open_range(pid_t pid, const struct mapping *mapping)
{
	char name[64];

	snprintf(name, sizeof(name), "map_files/%" PRIx64 "-%" PRIx64, mapping->start,
		 mapping->end);
	return keep_if_mapped(reopen_if_regular(process_open(pid, name, O_PATH)), mapping);
}

/* The range may have been split since the kernel reported it. */
static int open_other_range(pid_t pid, const struct mapping *mapping)
{
	g_autoptr(GArray) mappings = NULL;

	if (failed(maps_read(pid, &mappings)))
		return -1;
	FOR_EACH(const struct mapping, other, mappings)
		if (other->inode == mapping->inode && g_str_has_suffix(other->name, mapping->name))
			return open_range(pid, other);
	errno = ENOENT;
	return -1;
}

int target_open_mapped(const struct target_root *root, pid_t pid, const struct mapping *mapping)
{
	int fd = open_range(pid, mapping);

	if (root && root->lender)
		root = root->lender;
	if (fd < 0)
		fd = keep_if_mapped(target_open(root, mapping->name), mapping);
	if (fd < 0)
		fd = keep_if_mapped(reopen_if_regular(process_open(pid, "exe", O_PATH)), mapping);
	return fd < 0 ? open_other_range(pid, mapping) : fd;
}

struct mount_cloning {
	int namespace;
	int file;
	int clone;
};

static int clone_mount(int fd)
{
	return open_tree(fd, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
}

/* A mount can be cloned only from within its namespace, so a thread goes there and ends. */
static void *clone_mount_inside(void *context)
{
	struct mount_cloning *cloning = context;

	if (!unshare(CLONE_FS) && !setns(cloning->namespace, CLONE_NEWNS))
		cloning->clone = clone_mount(cloning->file);
	return NULL;
}

int target_open_off_mount(const struct target_root *root, int fd)
{
	const int clone = clone_mount(fd);

	if (clone >= 0 || !root)
		return clone;

	AUTO_CLOSE int namespace = process_open(root->pid, "ns/mnt", O_RDONLY);
	struct mount_cloning cloning = { namespace, fd, -1 };
	GThread *thread = g_thread_try_new("heaptap-mount", clone_mount_inside, &cloning, NULL);

	if (thread)
		g_thread_join(thread);
	return cloning.clone;
}

bool file_identify(int folder, const char *path, struct file_identity *identity)
{
	struct statx file;

	if (statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		  STATX_INO | STATX_NLINK | STATX_CTIME | STATX_MNT_ID, &file))
		return false;
	*identity = (struct file_identity){
		.device = makedev(file.stx_dev_major, file.stx_dev_minor),
		.inode = file.stx_ino,
		.mount = file.stx_mnt_id,
		.is_deleted = !file.stx_nlink,
		.changed = { file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec },
	};
	return true;
}

bool target_identify_mapped(pid_t pid, uint64_t start, uint64_t end, struct file_identity *identity)
{
	char path[80];

	snprintf(path, sizeof(path), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, start, end);
	return file_identify(AT_FDCWD, path, identity);
}
