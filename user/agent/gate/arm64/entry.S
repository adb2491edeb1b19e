/*
 * The ways into the gate on arm64. A stub branches to one of them with the allocator's arguments in
 * place, and with the address in x17 that runs the allocator. Every register but x16 and x17 is
 * preserved, since a compiler that sees both an allocator and its caller may rely on more than the
 * ABI promises. The gate's C code is built to leave x9 to x15 and x18 alone.
 */
#include "agent/gate/layout.h"

/* struct gate_frame */
#define FRAME_BYTES 192

	.section .header, "ax"
header:
	.long enter_malloc - header, enter_free - header, enter_any - header
	.long gate_report - header, gate_loader - header, gate_loader_end - header

	.globl gate_state, gate_report
	.hidden gate_state, gate_report
	.set gate_state, header + GATE_CODE_BYTES

.macro restore
	ldp x2, x3, [sp, 16]
	ldp x4, x5, [sp, 32]
	ldp x6, x7, [sp, 48]
	ldp x8, x17, [sp, 64]
	ldr x30, [sp, 80]
	ldp x0, x1, [sp], FRAME_BYTES
.endm

.macro enter name, decide
	.balign 16
\name:
	stp x0, x1, [sp, -FRAME_BYTES]!
	stp x2, x3, [sp, 16]
	stp x4, x5, [sp, 32]
	stp x6, x7, [sp, 48]
	stp x8, x17, [sp, 64]
	str x30, [sp, 80]
	mov x6, x17
	mov x7, x30
	bl \decide
	cbnz w0, handle
	restore
	br x17
.endm

	enter enter_malloc, gate_decide_malloc
	enter enter_free, gate_decide_free
	enter enter_any, gate_decide_any

/* Completes the frame. */
handle:
	stp x29, x19, [sp, 88]
	stp x20, x21, [sp, 104]
	stp x22, x23, [sp, 120]
	stp x24, x25, [sp, 136]
	stp x26, x27, [sp, 152]
	str x28, [sp, 168]
	mov w1, w0
	mov x0, sp
	bl gate_handle
	and w16, w0, 1
	restore
	cbnz w16, 1f
	br x17
1:	ret /* the call has been made, so skip the stub */

/* heaptap's probe sits here. */
gate_report:
	ret

	.section .note.GNU-stack, "", @progbits
