#include "engine/preload/exec_audit/kernel_evidence.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/process.h"

struct kernel_evidence kernel_evidence_read(pid_t pid)
{
	const pid_t thread = process_live_thread(pid);

	return (struct kernel_evidence){ process_stat_field(thread, STAT_CHILD_FAULTS),
					 process_stat_field(thread, STAT_STACK_START) };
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
