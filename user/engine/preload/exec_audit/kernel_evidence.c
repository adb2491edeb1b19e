#include "engine/preload/exec_audit/kernel_evidence.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/process.h"

/* The start of the kernel's struct pidfd_info, which is newer than our headers. */
struct pid_info {
	uint64_t mask;
	uint64_t cgroup;
	uint32_t ids[11];
	int32_t wait_status;
};

#define GET_PID_INFO _IOWR(0xff, 11, struct pid_info)
#define PID_INFO_EXIT (1U << 3)

struct kernel_evidence kernel_evidence_read(pid_t pid)
{
	const pid_t thread = process_live_thread(pid);

	return (struct kernel_evidence){ process_stat_field(thread, STAT_CHILD_FAULTS),
					 process_stat_field(thread, STAT_STACK_START) };
}

int wait_status_of(pid_t pid, int pid_fd)
{
	const int shown = process_stat_field(pid, STAT_EXIT_STATUS);
	struct pid_info info = { .mask = PID_INFO_EXIT };

	if (!ioctl(pid_fd, GET_PID_INFO, &info) && info.mask & PID_INFO_EXIT)
		return info.wait_status;
	/* /proc shows a zombie's status as 0 to a reader without the right to see it. */
	if (shown || (!geteuid() && !syscall(SYS_pidfd_send_signal, pid_fd, 0, NULL, 0)))
		return shown;
	return NO_STATUS;
}

/* The detector is a perf clock that only an exec starts. */
int exec_detector_open(pid_t pid)
{
	struct perf_event_attr clock = { .size = sizeof(clock),
					 .type = PERF_TYPE_SOFTWARE,
					 .config = PERF_COUNT_SW_TASK_CLOCK,
					 .disabled = 1,
					 .enable_on_exec = 1,
					 .inherit = 1,
					 .exclude_kernel = 1 };

	return (int)syscall(SYS_perf_event_open, &clock, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

bool exec_detector_has_fired(int fd)
{
	uint64_t elapsed_ns;

	return read(fd, &elapsed_ns, sizeof(elapsed_ns)) != sizeof(elapsed_ns) || elapsed_ns;
}
