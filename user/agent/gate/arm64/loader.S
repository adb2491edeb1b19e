/* The loader on arm64; x86_64/loader.S explains it. Nothing here touches the stack or the flags. */
#include <asm/unistd.h>

#include "agent/gate/layout.h"
#include "agent/gate/mmap_flags.h"

#define MFD_CLOEXEC 1
#define SIG_SETMASK 2

.macro call number
	mov x8, \number
	svc 0
.endm

	.text
	.globl gate_loader, gate_loader_end
	.balign 8
gate_loader:
	adr x0, arguments + LOADER_NAME
	mov x1, MFD_CLOEXEC
	call __NR_memfd_create

	mov x4, x0
	ldr x0, arguments + LOADER_ADDRESS
	ldr x1, arguments + LOADER_TOTAL_BYTES
	mov x2, PROT_READ | PROT_EXEC
	mov x3, MAP_FIXED_NOREPLACE
	orr x3, x3, MAP_PRIVATE
	mov x5, 0
	call __NR_mmap

	/* MAP_FIXED may follow only if the range is ours. */
	ldr x2, arguments + LOADER_ADDRESS
	sub x2, x2, x0
	cbnz x2, 1f
	ldr x2, arguments + LOADER_CODE_BYTES
	add x0, x0, x2
	sub x1, x1, x2
	cbz x1, 1f
	mov x2, PROT_READ | PROT_WRITE
	mov x3, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS
	call __NR_mmap

1:	mov x0, x4
	call __NR_close

	mov x0, SIG_SETMASK
	adr x1, arguments + LOADER_SIGNAL_MASK
	mov x2, 0
	mov x3, 8
	call __NR_rt_sigprocmask

	.irp number, 0, 1, 2, 3, 4, 5, 8
	ldr x\number, arguments + LOADER_SAVED + 8 * \number
	.endr
	.balign 8
	nop
	b . /* heaptap makes this the way back */
arguments:
gate_loader_end:

	.section .note.GNU-stack, "", @progbits
