/*
 * The ways into the gate on x86-64. A stub calls one of them with the allocator's arguments in
 * place, and runs the allocator when the call returns. Every register is preserved, since a compiler
 * that sees both an allocator and its caller may rely on more than the ABI promises.
 */
#include "agent/gate/layout.h"

#define SMALL_BYTES 1024

	.section .header, "ax"
header:
	.long enter_malloc - header, enter_free - header, enter_any - header
	.long gate_report - header, gate_loader - header, gate_loader_end - header

	.globl gate_state, gate_report
	.hidden gate_state, gate_report
	.set gate_state, header + GATE_CODE_BYTES

/* Expects %rax on the stack. */
.macro ask decide
	call \decide
	test %eax, %eax
	jnz handle
	pop %rax
	ret
.endm

/*
 * A shortcut through decide_allocation(), for a small block that is not sampled. In every other case
 * it changes nothing, and gate.c makes the same draw again.
 */
	.balign 64
enter_malloc:
	push %rax
	push %rcx
	push %rdx
	cmp $SMALL_BYTES, %rdi
	jae 1f
	cmpq $0, gate_state + STATE_SAMPLE_BYTES(%rip)
	jne 1f
	lea header(%rip), %rdx
	movzbl size_bins - header(%rdx, %rdi), %ecx
	shl $GATE_BIN_POSITION, %rcx
	add 32(%rsp), %rcx /* the caller */
	imul golden_ratio(%rip), %rcx
	shr $64 - GATE_CELL_BITS, %rcx
	mov GATE_CODE_BYTES + STATE_CERTAIN_EPOCHS(%rdx, %rcx, 4), %ecx
	sub gate_state + STATE_EPOCH(%rip), %ecx
	cmp $STATE_MAX_SHIFT, %ecx
	ja 1f
	mov limits - header(%rdx, %rcx, 8), %rcx

	mov %fs:0, %rax
	imul golden_ratio(%rip), %rax
	shr $64 - GATE_THREAD_BITS, %rax
	shl $THREAD_SIZE_BITS, %eax
	lea GATE_CODE_BYTES + STATE_THREADS(%rdx, %rax), %rdx
	cmpq $0, THREAD_OWNER(%rdx)
	jne 1f
	mov %fs:0, %rax
	add THREAD_RANDOM(%rdx), %rax
	add gate_state + STATE_SALT(%rip), %rax
	imul golden_ratio(%rip), %rax
	cmp %rcx, %rax
	jbe 1f
	mov %rax, THREAD_RANDOM(%rdx)
	pop %rdx
	pop %rcx
	pop %rax
	ret
1:	pop %rdx
	pop %rcx
	ask gate_decide_malloc

/* The same for decide_free(). */
	.balign 64
enter_free:
	push %rax
	push %rcx
	mov golden_ratio(%rip), %rax
	imul %rdi, %rax
	shr $64 - GATE_BUCKET_BITS, %rax
	lea gate_state + STATE_USED_WAYS(%rip), %rcx
	cmpb $0, (%rcx, %rax)
	pop %rcx
	jne 1f
	pop %rax
	ret
1:	ask gate_decide_free

	.balign 16
enter_any:
	push %rax
	ask gate_decide_any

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

	.balign 8
golden_ratio:
	.quad GOLDEN_RATIO

/* For each shift, the highest draw that is a sample. */
limits:
	.set shift, 0
	.rept STATE_MAX_SHIFT + 1
	.quad (2 << (63 - shift)) - 1
	.set shift, shift + 1
	.endr

/* size_bin() of each small size. */
size_bins:
	.set size, 0
	.set shift, 0
	.rept SMALL_BYTES
	.set shift, shift + (size >> shift >> 4)
	.byte 8 * shift + (size >> shift)
	.set size, size + 1
	.endr

	.section .note.GNU-stack, "", @progbits
