#include "memory/footprint/kinds.h"

#include <sys/sysmacros.h>

#include "target/mounts.h"

#define MEMFD_PREFIX "/memfd:"
#define DMA_BUF_PREFIX "/dmabuf:"

enum memory_kind kind_by_name(const char *path)
{
	static const struct {
		const char *prefix;
		enum memory_kind kind;
	} kinds[] = {
		{ MEMFD_PREFIX, MEMORY_MEMFD },	  { DMA_BUF_PREFIX, MEMORY_DMA_BUF },
		{ "/SYSV", MEMORY_SHARED },	  { "[anon_shmem:", MEMORY_SHARED },
		{ "/dev/zero", MEMORY_SHARED },	  { "/dev/ashmem", MEMORY_SHARED },
		{ "/dev/shm/", MEMORY_TMPFS },	  { "/dev/", MEMORY_DEVICE },
		{ "anon_inode:", MEMORY_DEVICE }, { "socket:", MEMORY_DEVICE },
		{ "/[aio]", MEMORY_DEVICE },	  { "/", MEMORY_FILE },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
		if (g_str_has_prefix(path, kinds[i].prefix))
			return kinds[i].kind;
	return MEMORY_ANONYMOUS;
}

const char *name_without_kind(const char *path)
{
	const bool has_prefix =
		g_str_has_prefix(path, MEMFD_PREFIX) || g_str_has_prefix(path, DMA_BUF_PREFIX);

	return has_prefix ? strchr(path, ':') + 1 : path;
}

static GHashTable *read_devices(pid_t pid)
{
	static const char *const types[] = { "tmpfs", "ramfs", "rootfs", "hugetlbfs", NULL };
	g_autoptr(GArray) mounts = mounts_read(pid);
	GHashTable *set = g_hash_table_new(NULL, NULL);

	FOR_EACH(const struct mount_entry, mount, mounts)
		if (g_strv_contains(types, mount->type))
			g_hash_table_add(set, GSIZE_TO_POINTER(mount->device));
	return set;
}

bool memory_devices_contain(struct memory_devices *devices, dev_t device)
{
	/* Only a disk has a major number. */
	if (major(device))
		return false;
	if (!devices->set)
		devices->set = read_devices(devices->pid);
	return g_hash_table_contains(devices->set, GSIZE_TO_POINTER(device));
}

void memory_devices_clear(struct memory_devices *devices)
{
	g_clear_pointer(&devices->set, g_hash_table_unref);
}
