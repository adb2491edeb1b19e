/* A je_malloc() where the jump to a gate starts at offset 0, and a probe belongs at offset 3. */
	.section .late_push, "ax"
	.globl je_malloc
	.type je_malloc, @function
je_malloc:
	xor %r11d, %r11d
	push %rbx
	push %rbx
	push %rbx
	call plain_malloc
	add $24, %rsp
	ret
	.size je_malloc, . - je_malloc

	.section .note.GNU-stack, "", @progbits
