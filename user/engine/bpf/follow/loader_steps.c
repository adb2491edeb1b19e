#include "engine/bpf/follow/loader_steps.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "target/child_signals.h"

void loader_steps_expect(struct loader_steps *self, pid_t tid, uint64_t start, uint64_t end)
{
	self->tasks[tid % STEPPED_TASKS] = (struct stepped_task){ tid, start, end, false };
}

static bool maps_code(const struct __ptrace_syscall_info *call)
{
	return (call->entry.nr == SYS_mmap || call->entry.nr == SYS_mprotect) &&
	       call->entry.args[2] & PROT_EXEC;
}

static bool is_plain_stop(struct stepped_task *task)
{
	struct __ptrace_syscall_info call = { 0 };

	ptrace(PTRACE_GET_SYSCALL_INFO, task->tid, sizeof(call), &call);
	if (call.op != PTRACE_SYSCALL_INFO_ENTRY)
		return call.op == PTRACE_SYSCALL_INFO_EXIT && task->is_in_plain_call;
	task->is_in_plain_call = !maps_code(&call);
	return call.instruction_pointer >= task->loader_start &&
	       call.instruction_pointer < task->loader_end;
}

bool loader_steps_take(struct loader_steps *self)
{
	siginfo_t stop = { 0 };

	if (waitid(P_ALL, 0, &stop, WEXITED | WNOHANG | WNOWAIT | __WALL) || !stop.si_pid)
		return false;

	const pid_t tid = stop.si_pid;
	struct stepped_task *task = &self->tasks[tid % STEPPED_TASKS];

	if (task->tid != tid || !is_plain_stop(task)) {
		child_signals_pass_on();
		return false;
	}
	/* Only one thread gets the stop. Without WEXITED, a death meanwhile is left to the reader.
	 */
	if (!waitid(P_PID, tid, &stop, WSTOPPED | WNOHANG | __WALL) && stop.si_pid)
		ptrace(PTRACE_SYSCALL, tid, 0, 0);
	return true;
}
