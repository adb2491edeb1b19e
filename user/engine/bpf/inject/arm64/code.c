/* Patches and stubs on arm64, where one instruction gives way to one branch. */
#ifdef __aarch64__
#include "engine/bpf/inject/machine.h"

#define BRANCH 0x14000000
#define BRANCH_TO_X16 0xd61f0200
#define LOAD_LITERAL 0x58000000
#define ADDRESS_TO_X17 0x10000011
#define X16 16
/* paciasp and pacibsp sign the return address. This bit turns each into its opposite. */
#define AUTHENTICATES 0x80

/* Machine code in the making. */
struct emitter {
	uint32_t *next;
	uint64_t address; /* of `next`, in the target */
	bool is_out_of_reach;
};

static void emit(struct emitter *out, uint32_t word)
{
	*out->next++ = word;
	out->address += sizeof(word);
}

bool machine_emit_jump(uint8_t *bytes, uint64_t address, uint64_t target)
{
	const int64_t words = (int64_t)(target - address) / JUMP_BYTES;

	memcpy(bytes, &(uint32_t){ BRANCH | (words & 0x3ffffff) }, JUMP_BYTES);
	return words >= -(1 << 25) && words < 1 << 25;
}

static void emit_jump(struct emitter *out, uint64_t target)
{
	uint32_t word;

	out->is_out_of_reach |= !machine_emit_jump((uint8_t *)&word, out->address, target);
	emit(out, word);
}

static int64_t signed_field(uint32_t word, unsigned lowest, unsigned bits)
{
	return (int32_t)(word << (32 - lowest - bits)) >> (32 - bits);
}

uint64_t machine_jump_target(const uint8_t *bytes, uint64_t address)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word >> 26 == BRANCH >> 26 ? address + signed_field(word, 0, 26) * JUMP_BYTES : 0;
}

static bool is_bti(uint32_t word)
{
	return (word & 0xffffff3f) == 0xd503241f;
}

static bool signs_return_address(uint32_t word)
{
	return (word & 0xffffffbf) == 0xd503233f;
}

/* Emits what has the same effect at another address, and a jump back. False if nothing has. */
static bool emit_moved(struct emitter *out, uint32_t word, uint64_t address)
{
	const bool tests_bit = (word & 0x7e000000) == 0x36000000;
	const bool is_conditional =
		tests_bit || (word & 0x7e000000) == 0x34000000 || word >> 24 == 0x54;
	const bool calls = word >> 26 == 0x25 || (word & 0xfe600000) == 0xd6200000;
	const bool loads_literal = (word & 0x3b000000) == 0x18000000;
	const bool is_exclusive = (word & 0x3f800000) == 0x08000000;

	if (calls || loads_literal || is_exclusive || word >> 24 == 0xd4)
		return false;
	if (word >> 26 == BRANCH >> 26) {
		emit_jump(out, address + signed_field(word, 0, 26) * JUMP_BYTES);
	} else if (is_conditional) {
		const unsigned bits = tests_bit ? 14 : 19;

		emit(out, (word & ~(((1U << bits) - 1) << 5)) | 2 << 5);
		emit_jump(out, address + JUMP_BYTES);
		emit_jump(out, address + signed_field(word, 5, bits) * JUMP_BYTES);
	} else if ((word & 0x1f000000) == 0x10000000) { /* adr and adrp */
		const int64_t offset = signed_field(word, 5, 19) * 4 + (word >> 29 & 3);
		const uint64_t value =
			word >> 31 ? (address & -4096) + offset * 4096 : address + offset;

		emit(out, LOAD_LITERAL | 2 << 5 | (word & 31));
		emit_jump(out, address + JUMP_BYTES);
		emit(out, value);
		emit(out, value >> 32);
	} else {
		emit(out, word);
		emit_jump(out, address + JUMP_BYTES);
	}
	return true;
}

static uint32_t word_at(const struct disassembler *disassembler, uint64_t address)
{
	uint32_t word = 0;

	elf_file_read(disassembler->file, address, &word, sizeof(word));
	return word;
}

/* An indirect call must still land on a first instruction that the processor accepts for one. */
bool machine_plan_patch(struct disassembler *disassembler, struct patch *patch, uint64_t end)
{
	const uint32_t first = word_at(disassembler, patch->entry->address);
	uint32_t trial[4];

	patch->address = patch->entry->address;
	if (is_bti(first) || signs_return_address(first))
		patch->address += JUMP_BYTES;
	patch->moved_bytes = JUMP_BYTES;
	return patch->address + JUMP_BYTES <= end &&
	       emit_moved(&(struct emitter){ .next = trial }, word_at(disassembler, patch->address),
			  patch->address);
}

/* Nothing can arrive inside one instruction. */
struct error *machine_check_arrivals(G_GNUC_UNUSED struct object *object,
				     G_GNUC_UNUSED const GArray *patches)
{
	return NULL;
}

/* x16 and x17 hold nothing at a function's entry. The handler goes on at the address in x17. */
bool machine_emit_stub(struct disassembler *disassembler, const struct patch *patch, uint64_t bias,
		       struct gate_stub *stub, uint64_t address)
{
	const uint32_t first = word_at(disassembler, patch->entry->address);
	struct emitter out = { (uint32_t *)(void *)stub->code, address, false };

	if (signs_return_address(first))
		emit(&out, first | AUTHENTICATES);
	emit(&out, LOAD_LITERAL | X16 |
			   (address + offsetof(struct gate_stub, handler) - out.address) / 4 << 5);
	emit(&out, ADDRESS_TO_X17 | 2 << 5);
	emit(&out, BRANCH_TO_X16);
	if (signs_return_address(first))
		emit(&out, first);
	return emit_moved(&out, word_at(disassembler, patch->address), bias + patch->address) &&
	       !out.is_out_of_reach;
}
#endif
