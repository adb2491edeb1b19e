/* What /proc says about a process. Pids are those of our own namespace. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

#define PROCESS_MAX_GROUPS 64

struct process_status {
	char name[64];
	char state;
	pid_t pid; /* of the process, if a thread was asked for */
	pid_t parent;
	pid_t own_pid; /* the process's, in its own namespace */
	pid_t own_tid;
	pid_t tracer;
	uid_t uid; /* the ids that file access is checked with */
	gid_t gid;
	gid_t groups[PROCESS_MAX_GROUPS];
	uint32_t group_count;
	uint32_t threads;
	uint64_t context_switches;
	bool has_memory; /* false for a kernel thread or a zombie; the next six are then 0 */
	uint64_t rss_bytes;
	uint64_t peak_rss_bytes;
	uint64_t swap_bytes;
	uint64_t hugetlb_bytes;
	uint64_t file_bytes;   /* of rss_bytes */
	uint64_t shared_bytes; /* of rss_bytes: tmpfs and shared memory */
	uint32_t descriptor_slots;
	bool has_shadow_stack;
	uint8_t seccomp_mode;
	uint64_t handled_signals; /* bit 0 is for signal 1 */
};

static inline bool process_handles(const struct process_status *status, int signal_number)
{
	return status->handled_signals >> (signal_number - 1) & 1;
}

struct error *process_read_status(pid_t pid, struct process_status *status);

/* Fails if /proc belongs to another pid namespace than heaptap's. */
struct error *process_check_proc(void);

/* Numbered as in proc(5). */
enum stat_field {
	STAT_FAULTS = 10,
	STAT_CHILD_FAULTS = 11,
	STAT_FLAGS = 9,
	STAT_START_TIME = 22,
	STAT_STACK_START = 28,
	STAT_ARGUMENTS_END = 49,
	STAT_EXIT_STATUS = 52,
};

/* A field of /proc/PID/stat, or 0. */
uint64_t process_stat_field(pid_t pid, enum stat_field field);

struct namespace_id {
	uint64_t kernel_device;
	uint64_t inode; /* 0 if the process is gone, or the kernel has no such namespaces */
};

struct namespace_id process_pid_namespace(pid_t pid);

/* An address in glibc's record of a thread, which is at the top of its stack; or 0. */
uint64_t thread_descriptor(pid_t tid);
/* False once the thread has exited. */
bool thread_has_memory(pid_t tid);
/* The process itself, or another of its threads once the leader has exited. */
pid_t process_live_thread(pid_t pid);
/* Opens /proc/PID/NAME; once the leader has exited, that of a live thread. -1 sets errno. */
int process_open(pid_t pid, const char *name, int flags);
/* The whole of such a file, with a NUL after it. size may be NULL. */
struct error *process_read(pid_t pid, const char *name, char **contents, size_t *size);

/* The arguments joined by spaces, or else the name. The caller frees it. */
char *process_command(pid_t pid);
/* The title that a forked child has given itself. NULL once the child has called exec or ended. */
char *process_title(pid_t pid);
/* Arrays of pid_t. A tree has parents before their children, and leaves out heaptap itself. */
GArray *process_threads(pid_t pid);
GArray *process_tree(pid_t root);
/* The pid of every process that we can see. */
GArray *process_list(void);

/* TARGET as typed: a pid, or a name, unit, container or cgroup, of whose tree it gives the root. */
struct error *process_find(const char *target, pid_t *pid);
