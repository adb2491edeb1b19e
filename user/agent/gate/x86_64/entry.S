/*
 * The ways into the gate on x86-64. A stub calls one of them with the allocator's arguments in
 * place, and runs the allocator when the call returns. Every register is preserved, since a compiler
 * that sees both an allocator and its caller may rely on more than the ABI promises.
 */
#include "agent/gate/layout.h"

	.section .header, "ax"
header:
	.long enter_malloc - header, enter_free - header, enter_any - header
	.long gate_report - header, gate_loader - header, gate_loader_end - header

	.globl gate_state, gate_report
	.hidden gate_state, gate_report
	.set gate_state, header + GATE_CODE_BYTES

.macro enter name, decide
	.balign 16
\name:
	push %rax
	call \decide
	test %eax, %eax
	jnz handle
	pop %rax
	ret
.endm

	enter enter_malloc, gate_decide_malloc
	enter enter_free, gate_decide_free
	enter enter_any, gate_decide_any

/* Completes a struct gate_frame. */
handle:
	.irp name, r11, r10, r9, r8, rcx, rdx, rsi, rdi, r15, r14, r13, r12, rbx, rbp
	push %\name
	.endr
	mov %rsp, %rbx
	and $-16, %rsp
	mov %rbx, %rdi
	mov %eax, %esi
	call gate_handle
	mov %rbx, %rsp
	test %al, %al
	.irp name, rbp, rbx, r12, r13, r14, r15, rdi, rsi, rdx, rcx, r8, r9, r10, r11, rax
	pop %\name
	.endr
	jz 1f
	add $8, %rsp /* the call has been made, so skip the stub */
1:	ret

/* heaptap's probe sits here. */
gate_report:
	push %rax
	pop %rax
	ret

	.section .note.GNU-stack, "", @progbits
