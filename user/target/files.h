/* A target chooses its files, and we read them as root. Every one is opened here. */
#pragma once

#include "target/maps.h"

/* A process's view of the file system, and its rights. The handle outlives the process. */
struct target_root;

struct error *target_root_open(pid_t pid, struct target_root **out);
/* An ancestor's root, for a process that is gone. Opens only mapped or world-readable files. */
struct target_root *target_root_borrow(struct target_root *lender);
struct target_root *target_root_ref(struct target_root *root);
void target_root_unref(struct target_root *root);

/* /proc prefixes a chrooted process's paths with its root. Returns the path without that prefix. */
char *target_own_path(const struct target_root *root, char *path);

/*
 * Opens a regular file for reading, inside the root and only if the target could. Never blocks.
 * Returns a descriptor, or -1 with errno set.
 */
int target_open(const struct target_root *root, const char *path);
/* The same for the file behind a mapping, even a deleted one. */
int target_open_mapped(const struct target_root *root, pid_t pid, const struct mapping *mapping);
/*
 * An O_PATH descriptor of the same file on a mount of its own, which nobody sees. What is derived
 * from it does not keep the target's mount busy. Returns -1 if the kernel refuses.
 */
int target_open_off_mount(const struct target_root *root, int fd);

struct file_identity {
	dev_t device;
	uint64_t inode;
	uint64_t mount; /* through which it was opened */
	bool is_deleted;
	struct timespec changed;
};

/* As statx() takes its arguments; an empty path means the descriptor itself. */
bool file_identify(int folder, const char *path, struct file_identity *identity);
/* The file behind exactly this range of a process. Needs privileges. */
bool target_identify_mapped(pid_t pid, uint64_t start, uint64_t end,
			    struct file_identity *identity);
/* Overlay and btrfs mounts report other devices, and other high bits, than the mapping does. */
static inline bool mapping_has_inode(const struct mapping *mapping, uint64_t inode)
{
	return (uint32_t)mapping->inode == (uint32_t)inode;
}
