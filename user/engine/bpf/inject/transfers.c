#include "engine/bpf/inject/transfers.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/each.h"
#include "memory/threads/sample.h"
#include "target/process.h"

#define PATIENCE_NS (2 * NS_PER_S)
#define LOOK_PERIOD_US 2000
/* The kernel does not tell what a running thread does, and a writer runs whenever it gets room. */
#define LOOKS_AT_RUNNING 4
#define LOOKS_AFTER_TRANSFER 50

/* Files are written whole, and so is a small write to a pipe. */
static bool may_write_part(pid_t tid, uint64_t fd, bool is_small)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", tid, (int)fd);
	struct statx file;

	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file) ||
	       !(S_ISREG(file.stx_mode) || S_ISBLK(file.stx_mode) ||
		 (S_ISFIFO(file.stx_mode) && is_small));
}

static bool is_transfer(pid_t tid, const struct blocked_thread *blocked)
{
	const uint64_t *arguments = blocked->arguments;

	switch (blocked->call) {
	case SYS_write:
		return may_write_part(tid, arguments[0], arguments[2] <= PIPE_BUF);
	case SYS_writev:
	case SYS_pwritev2:
	case SYS_sendfile:
		return may_write_part(tid, arguments[0], false);
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_sendmmsg:
		return true;
	case SYS_recvfrom:
		return arguments[3] & MSG_WAITALL;
	case SYS_recvmsg:
		return arguments[2] & MSG_WAITALL;
	case SYS_recvmmsg:
		return !(arguments[3] & MSG_WAITFORONE);
	default:
		return false;
	}
}

/* Returns a thread that is in a transfer, or 0. */
static pid_t look(pid_t pid, bool *has_running)
{
	g_autoptr(GArray) tids = process_threads(pid);
	struct blocked_thread blocked;

	FOR_EACH(const pid_t, tid, tids) {
		if (!thread_is_blocked(*tid, &blocked))
			*has_running = true;
		else if (is_transfer(*tid, &blocked))
			return *tid;
	}
	return 0;
}

struct error *transfers_await_end(pid_t pid)
{
	const uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;

	for (unsigned looks_left = LOOKS_AT_RUNNING;; g_usleep(LOOK_PERIOD_US)) {
		bool has_running = false;
		const pid_t tid = look(pid, &has_running);

		if (tid && clock_now_ns() > deadline_ns)
			return error_hint(
				error_new("its thread %d is blocked in a write or read that "
					  "a pause would cut short",
					  tid),
				"try again once the other end has caught up");
		if (tid)
			looks_left = LOOKS_AFTER_TRANSFER;
		else if (!has_running || !--looks_left)
			return NULL;
	}
}
