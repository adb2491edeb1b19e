/* Plain bytes that run at any address. The gate has no data but its state. */
SECTIONS {
	.text 0 : { *(.header) *(.text*) *(.rodata*) }
	.data : { *(.data*) *(.bss*) *(.got*) }
	/DISCARD/ : { *(*) }
}
ASSERT(SIZEOF(.data) == 0, "the gate must keep its data in gate_state")
ASSERT(SIZEOF(.text) <= gate_state, "the gate's code is too large")
