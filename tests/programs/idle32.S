/* A 32-bit program that prints a line, and ends when its input does. */
	.globl _start
_start:
	push $'\n'
	mov %esp, %ecx
	mov $1, %edx
	mov $1, %ebx
	mov $4, %eax /* write */
	int $0x80
	mov $0, %ebx
	mov $3, %eax /* read */
	int $0x80
	mov $1, %eax /* exit */
	int $0x80
