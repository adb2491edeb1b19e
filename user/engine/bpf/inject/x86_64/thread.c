/* A paused thread on x86-64. The kernel decides on the restart of a call after the stop. */
#ifdef __x86_64__
#include <errno.h>
#include <sys/syscall.h>

#include "engine/bpf/inject/machine.h"
#include "engine/bpf/inject/seccomp_filter.h"

#define USER_CODE_SEGMENT 0x33

void machine_before_stop(G_GNUC_UNUSED struct paused_thread *thread)
{
}

bool machine_is_in_call(const struct paused_thread *thread)
{
	return (int64_t)thread->registers.orig_rax >= 0;
}

void machine_after_stop(struct paused_thread *thread)
{
	struct user_regs_struct *registers = &thread->registers;

	/* Such a call goes on as restart_syscall(), or else must start again. */
	if (machine_is_in_call(thread) && (int64_t)registers->rax == RESTART_WHERE_STOPPED &&
	    !seccomp_allows_restart(thread->tid, registers->rip))
		registers->rax = -EINTR;
	if (interruption_undo(NULL, registers))
		paused_thread_set_registers(thread, registers);
}

/* The gate reads the thread pointer through itself. The kernel's own workers run no user code. */
struct error *machine_check_thread(const struct pause *pause, const struct paused_thread *thread)
{
	uint64_t word;

	if (thread->registers.rip && pread(pause->memory, &word, sizeof(word),
					   (off_t)thread->registers.fs_base) != sizeof(word))
		return error_errno(EAGAIN, "its thread %d has no thread pointer", thread->tid);
	return NULL;
}

bool machine_can_borrow(const struct paused_thread *thread, G_GNUC_UNUSED uint64_t loader)
{
	return thread->registers.cs == USER_CODE_SEGMENT;
}

/* The loader returns by a jump, so it must restart an interrupted call as the kernel would. */
struct user_regs_struct machine_prepare_loader(const struct paused_thread *thread, uint64_t address,
					       G_GNUC_UNUSED uint8_t *code,
					       G_GNUC_UNUSED size_t code_bytes,
					       struct gate_loader_arguments *arguments)
{
	struct user_regs_struct back = thread->registers, start = thread->registers;
	const int64_t result = machine_is_in_call(thread) ? (int64_t)back.rax : 0;

	if (result == RESTART_IF_ASKED || result == RESTART_ALWAYS ||
	    result == RESTART_UNLESS_HANDLED || result == RESTART_WHERE_STOPPED) {
		back.rax = result == RESTART_WHERE_STOPPED ? SYS_restart_syscall : back.orig_rax;
		back.rip -= SYSCALL_BYTES;
	}
	memcpy(arguments->saved,
	       (const uint64_t[]){ back.rax, back.rcx, back.rdx, back.rsi, back.rdi, back.r8,
				   back.r9, back.r10, back.r11, back.rip },
	       sizeof(arguments->saved));
	start.rip = address;
	start.orig_rax = -1;
	return start;
}

/* The flags and the code segment follow. In a program, bits 1 and 9 of the flags are always set. */
bool machine_is_signal_frame(const uint64_t words[SIGNAL_FRAME_WORDS])
{
	return (words[2] & ~0x3ffdfdULL) == 0x202 && (uint16_t)words[3] == USER_CODE_SEGMENT;
}
#endif
