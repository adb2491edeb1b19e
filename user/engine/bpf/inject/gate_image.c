#include "engine/bpf/inject/gate_image.h"

#include "base/embed.h"

EMBED(gate_code, "gate.bin");

const struct gate_header *gate_image(void)
{
	return (const struct gate_header *)(const void *)gate_code;
}

GBytes *gate_image_padded(void)
{
	return g_bytes_new_take(
		memcpy(g_malloc0(GATE_CODE_BYTES), gate_code, gate_code_end - gate_code),
		GATE_CODE_BYTES);
}
