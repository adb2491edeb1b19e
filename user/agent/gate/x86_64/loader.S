/*
 * Maps a new memfd and, after it, private memory. heaptap copies this code into the target, blocks
 * a stopped thread's signals, and steps the thread up to the end of close(). The rest runs only if
 * heaptap dies: the thread then puts itself right. Nothing here touches the stack or the flags.
 *
 * engine/bpf/inject/load.c lists the same calls for the target's seccomp filters.
 */
#include <asm/unistd.h>

#include "agent/gate/layout.h"
#include "agent/gate/mmap_flags.h"

#define MFD_CLOEXEC 1
#define SIG_SETMASK 2

#define ADDRESS arguments + LOADER_ADDRESS(%rip)
#define TOTAL_BYTES arguments + LOADER_TOTAL_BYTES(%rip)
#define CODE_BYTES arguments + LOADER_CODE_BYTES(%rip)
#define SIGNAL_MASK arguments + LOADER_SIGNAL_MASK(%rip)
#define NAME arguments + LOADER_NAME(%rip)

	.text
	.globl gate_loader, gate_loader_end
gate_loader:
	lea NAME, %rdi
	mov $MFD_CLOEXEC, %esi
	mov $__NR_memfd_create, %eax
	syscall

	mov %rax, %r8
	mov ADDRESS, %rdi
	mov TOTAL_BYTES, %rsi
	mov $PROT_READ | PROT_EXEC, %edx
	mov $MAP_PRIVATE | MAP_FIXED_NOREPLACE, %r10d
	mov $0, %r9d
	mov $__NR_mmap, %eax
	syscall

	/* MAP_FIXED may follow only if the range is ours: rcx = address - result. */
	not %rax
	lea 1(%rdi, %rax), %rcx
	jrcxz 1f
	jmp 2f
1:	mov CODE_BYTES, %rax
	lea (%rdi, %rax), %rdi
	not %rax
	lea 1(%rsi, %rax), %rcx
	jrcxz 2f
	mov %rcx, %rsi
	mov $PROT_READ | PROT_WRITE, %edx
	mov $MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, %r10d
	mov $__NR_mmap, %eax
	syscall

2:	mov %r8, %rdi
	mov $__NR_close, %eax
	syscall

	mov $SIG_SETMASK, %edi
	lea SIGNAL_MASK, %rsi
	mov $0, %edx
	mov $8, %r10d
	mov $__NR_rt_sigprocmask, %eax
	syscall

	.set saved, LOADER_SAVED
	.irp name, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
	mov arguments + saved(%rip), %\name
	.set saved, saved + 8
	.endr
	jmp *arguments + saved(%rip)
arguments:
gate_loader_end:

	.section .note.GNU-stack, "", @progbits
