#include "memory/threads/interruption.h"

#include <errno.h>
#include <glib.h>
#include <sys/syscall.h>

#ifdef __x86_64__
bool interruption_undo(G_GNUC_UNUSED const struct blocked_thread *call,
		       struct user_regs_struct *registers)
{
	if ((int64_t)registers->orig_rax < 0 || registers->orig_rax == SYS_close ||
	    (int64_t)registers->rax != -EINTR)
		return false;
	registers->rax = RESTART_UNLESS_HANDLED;
	return true;
}
#else
#define CALL_INSTRUCTION_BYTES 4

/* By now the kernel has decided against a restart, and has overwritten the first argument. */
bool interruption_undo(const struct blocked_thread *call, struct user_regs_struct *registers)
{
	if (!call || call->call == SYS_close || registers->pc != call->pc ||
	    registers->sp != call->sp || (int64_t)registers->regs[0] != -EINTR ||
	    memcmp(&registers->regs[1], &call->arguments[1],
		   sizeof(uint64_t) * (CALL_ARGUMENTS - 1)))
		return false;
	registers->regs[0] = call->arguments[0];
	registers->pc -= CALL_INSTRUCTION_BYTES;
	return true;
}
#endif
