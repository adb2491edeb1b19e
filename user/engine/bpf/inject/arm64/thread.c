/* A paused thread on arm64. The kernel has prepared the restart of a call before the stop. */
#ifdef __aarch64__
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "engine/bpf/inject/machine.h"
#include "engine/bpf/inject/seccomp_filter.h"

#define NT_ARM_STREAMING_SVE 0x40b
#define HAS_SVE_REGISTERS 1
#define FPSIMD_RECORD 0x46508001

/* After the stop, the kernel no longer shows a call's first argument. */
void machine_before_stop(struct paused_thread *thread)
{
	if (!thread_is_blocked(thread->tid, &thread->call))
		thread->call.call = -1;
}

bool machine_is_in_call(const struct paused_thread *thread)
{
	return thread->call.call >= 0 && thread->call.sp == thread->registers.sp &&
	       thread->call.pc == thread->registers.pc + SYSCALL_BYTES;
}

static bool stands_at_call(const struct paused_thread *thread)
{
	const uint32_t instruction =
		ptrace(PTRACE_PEEKTEXT, thread->tid, thread->registers.pc, NULL);

	return !memcmp(&instruction, SYSCALL_INSTRUCTION, SYSCALL_BYTES);
}

/*
 * After the stop, the kernel would turn the call into restart_syscall(). So the thread runs up to
 * that call, which is skipped, and is put back before its own.
 */
static void start_call_again(struct paused_thread *thread)
{
	const struct user_regs_struct before = thread->registers;

	if (paused_thread_step(thread, PTRACE_SYSEMU))
		paused_thread_set_registers(thread, &before);
}

/* At the stop for a signal, EINTR may be what the program has to see. */
void machine_after_stop(struct paused_thread *thread)
{
	struct user_regs_struct *registers = &thread->registers;

	if (!paused_thread_is_interrupted(thread))
		return;
	if (interruption_undo(thread->call.call >= 0 ? &thread->call : NULL, registers))
		paused_thread_set_registers(thread, registers);
	else if (stands_at_call(thread) &&
		 !seccomp_allows_restart(thread->tid, registers->pc + SYSCALL_BYTES))
		start_call_again(thread);
}

struct error *machine_check_thread(G_GNUC_UNUSED const struct pause *pause,
				   G_GNUC_UNUSED const struct paused_thread *thread)
{
	return NULL;
}

static bool has_sve_registers(pid_t tid, uintptr_t set)
{
	struct {
		uint32_t sizes[2];
		uint16_t lengths[2], flags, unused;
	} header;

	return !ptrace(PTRACE_GETREGSET, tid, set, &(struct iovec){ &header, sizeof(header) }) &&
	       header.flags & HAS_SVE_REGISTERS;
}

/* A system call discards the SVE registers. No register is free for a jump back of any length. */
bool machine_can_borrow(const struct paused_thread *thread, uint64_t loader)
{
	uint8_t jump[JUMP_BYTES];

	return machine_emit_jump(jump, loader, thread->registers.pc) &&
	       machine_emit_jump(jump, loader + GATE_CODE_BYTES, thread->registers.pc) &&
	       (stands_at_call(thread) || (!has_sve_registers(thread->tid, NT_ARM_SVE) &&
					   !has_sve_registers(thread->tid, NT_ARM_STREAMING_SVE)));
}

struct user_regs_struct machine_prepare_loader(const struct paused_thread *thread, uint64_t address,
					       uint8_t *code, size_t code_bytes,
					       struct gate_loader_arguments *arguments)
{
	const size_t last = code_bytes - JUMP_BYTES;
	struct user_regs_struct start = thread->registers;

	memcpy(arguments->saved, start.regs, sizeof(arguments->saved));
	machine_emit_jump(code + last, address + last, start.pc);
	start.pc = address;
	start.pstate &= ~0xc00ULL; /* the kind of the branch that led here */
	return start;
}

/* The processor's state, padding and the record of the vector registers follow. */
bool machine_is_signal_frame(const uint64_t words[SIGNAL_FRAME_WORDS])
{
	return (uint32_t)words[4] == FPSIMD_RECORD;
}
#endif
