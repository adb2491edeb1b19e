#include "target/pidfd.h"

#include <sys/ioctl.h>

#include "target/process.h"

#define PID_INFO_EXIT (1U << 3)

int pidfd_wait_status(int pidfd, pid_t pid, bool is_privileged)
{
	/* The start of the kernel's struct pidfd_info, which is newer than our headers. */
	struct {
		uint64_t mask, cgroup;
		uint32_t ids[11];
		int32_t wait_status;
	} info = { .mask = PID_INFO_EXIT };
	const int shown = (int)process_stat_field(pid, STAT_EXIT_STATUS);
	const bool is_zombie = !syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) || errno == EPERM;

	/* /proc shows a zombie's status as 0 to a reader without the right to see it. */
	if (is_zombie && (shown || is_privileged))
		return shown;
	if (ioctl(pidfd, _IOWR(0xff, 11, info), &info) || !(info.mask & PID_INFO_EXIT))
		return NO_STATUS;
	return info.wait_status;
}
