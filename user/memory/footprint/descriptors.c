#include "memory/footprint/descriptors.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define STAT_BLOCK_BYTES 512
#define DESCRIPTORS_BETWEEN_CHECKS 256

/* A file that the process maps or has open. */
struct known_file {
	dev_t device;
	uint64_t inode;
	uint64_t rss_bytes;
	bool is_counted;
};

struct descriptor_count {
	const struct smaps *smaps;
	struct memory_devices *devices;
	struct grouping *grouping;
	GHashTable *files; /* a set of struct known_file; NULL until a descriptor holds memory */
	uint64_t bytes;
};

static guint hash_file(const void *file)
{
	return ((const struct known_file *)file)->inode;
}

static gboolean are_same_file(const void *a, const void *b)
{
	const struct known_file *left = a, *right = b;

	return left->inode == right->inode && left->device == right->device;
}

static struct known_file *find_or_add(GHashTable *files, dev_t device, uint64_t inode)
{
	const struct known_file key = { .device = device, .inode = inode };
	struct known_file *file = g_hash_table_lookup(files, &key);

	if (!file)
		g_hash_table_add(files, file = g_memdup2(&key, sizeof(key)));
	return file;
}

static GHashTable *list_mapped_files(const struct smaps *smaps)
{
	GHashTable *files = g_hash_table_new_full(hash_file, are_same_file, g_free, NULL);

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++)
		if (area->mapping.inode)
			find_or_add(files, area->mapping.device, area->mapping.inode)->rss_bytes +=
				area->usage.rss_bytes - area->usage.anonymous_bytes +
				area->usage.hugetlb_bytes;
	return files;
}

static void count_descriptor(struct descriptor_count *count, int folder, const char *number)
{
	char path[PATH_MAX];
	const ssize_t length = readlinkat(folder, number, path, sizeof(path) - 1);
	struct statx status;

	path[MAX(length, 0)] = '\0';
	mapping_trim_name(path);

	const bool is_deleted = (ssize_t)strlen(path) < length;
	enum memory_kind kind = kind_by_name(path);

	/* Without AT_STATX_DONT_SYNC, a file system whose server is gone would hang the call. */
	if ((!is_deleted && kind != MEMORY_DMA_BUF) || g_str_has_prefix(path, OWN_MAPPING_PREFIX) ||
	    statx(folder, number, AT_STATX_DONT_SYNC, STATX_INO | STATX_BLOCKS | STATX_NLINK,
		  &status))
		return;

	const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);

	if (kind != MEMORY_MEMFD && kind != MEMORY_DMA_BUF) {
		if (status.stx_nlink || !memory_devices_contain(count->devices, device))
			return;
		kind = MEMORY_TMPFS;
	}
	if (!count->files)
		count->files = list_mapped_files(count->smaps);

	struct known_file *file = find_or_add(count->files, device, status.stx_ino);
	const uint64_t size = status.stx_blocks * STAT_BLOCK_BYTES;
	const struct memory_group figures = { .kind = kind,
					      .bytes = size - MIN(size, file->rss_bytes) };

	if (file->is_counted || !figures.bytes)
		return;
	file->is_counted = true;
	count->bytes += figures.bytes;
	grouping_add(count->grouping, name_without_kind(path), &figures);
}

struct figure descriptors_count(struct process_memory *memory, struct memory_devices *devices,
				struct grouping *grouping)
{
	int fd = process_open(memory->request.pid, "fd", O_RDONLY | O_DIRECTORY);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	struct descriptor_count count = { &memory->smaps, devices, grouping, NULL, 0 };
	const struct dirent *entry;

	if (!folder) {
		close_fd(&fd);
		return NOT_MEASURED;
	}
	for (size_t i = 1; (entry = readdir(folder)); i++) {
		if (i % DESCRIPTORS_BETWEEN_CHECKS == 0 && process_memory_must_stop(memory))
			break;
		count_descriptor(&count, fd, entry->d_name);
	}

	const bool is_whole = !entry;

	closedir(folder);
	g_clear_pointer(&count.files, g_hash_table_unref);
	return is_whole ? figure_of(count.bytes) : NOT_MEASURED;
}
