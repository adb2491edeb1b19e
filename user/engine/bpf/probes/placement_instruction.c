#include "engine/bpf/probes/placement_instruction.h"

#include <elf.h>
#include <glib.h>

struct decoder *decoder_new(unsigned machine)
{
	const struct instruction_set *set = machine == EM_X86_64    ? &x86_64_instructions
					    : machine == EM_AARCH64 ? &arm64_instructions
								    : NULL;
	csh handle;

	if (!set || cs_open(set->arch, set->mode, &handle) != CS_ERR_OK)
		return NULL;
	cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);

	const struct decoder decoder = { set, handle, cs_malloc(handle) };

	return g_memdup2(&decoder, sizeof(decoder));
}

void decoder_free(struct decoder *decoder)
{
	if (!decoder)
		return;
	cs_free(decoder->decoded, 1);
	cs_close(&decoder->handle);
	g_free(decoder);
}

bool decoder_next(struct decoder *decoder, struct machine_code *code,
		  struct probe_instruction *instruction)
{
	const struct instruction_set *set = decoder->set;
	struct machine_code rest = *code;

	*instruction = (struct probe_instruction){ .address = code->address };
	if (cs_disasm_iter(decoder->handle, &rest.bytes, &rest.size, &rest.address,
			   decoder->decoded)) {
		instruction->size = decoder->decoded->size;
		set->classify(decoder->decoded, instruction);
	} else if (!set->classify_unknown || !set->classify_unknown(*code, instruction)) {
		return false;
	}
	code->bytes += instruction->size;
	code->size -= instruction->size;
	code->address += instruction->size;
	return true;
}
