/* Patches and stubs on x86-64, where a jump takes five bytes and may cover several instructions. */
#ifdef __x86_64__
#include "base/each.h"
#include "engine/bpf/inject/gate_image.h"
#include "engine/bpf/inject/machine.h"

#define MAX_SKIPPED_BYTES 32
#define FUNCTION_ALIGNMENT 16
#define SCAN_BYTES (1024 * 1024)
#define SHORT_JUMP_REACH (JUMP_BYTES + 128)

enum opcode {
	OPCODE_ESCAPE = 0x0f,
	OPCODE_PUSH = 0x50, /* the low three bits are the register */
	OPCODE_POP = 0x58,
	OPCODE_SHORT_BRANCH = 0x70, /* the low four bits are the condition */
	OPCODE_NEAR_BRANCH = 0x80,  /* after OPCODE_ESCAPE */
	OPCODE_BREAKPOINT = 0xcc,
	OPCODE_CALL = 0xe8,
	OPCODE_JUMP = 0xe9,
};

/* Machine code in the making. */
struct emitter {
	uint8_t *next;
	uint64_t address; /* of `next`, in the target */
	bool is_out_of_reach;
};

static void emit(struct emitter *out, const void *bytes, size_t size)
{
	memcpy(out->next, bytes, size);
	out->next += size;
	out->address += size;
}

#define EMIT(out, ...) emit(out, (uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }))

/* `rest` more bytes of the instruction follow the distance. */
static void emit_distance(struct emitter *out, uint64_t target, size_t rest)
{
	const int64_t distance = (int64_t)(target - (out->address + sizeof(int32_t) + rest));

	out->is_out_of_reach |= distance != (int32_t)distance;
	emit(out, &(int32_t){ (int32_t)distance }, sizeof(int32_t));
}

static void emit_jump(struct emitter *out, uint64_t target)
{
	EMIT(out, OPCODE_JUMP);
	emit_distance(out, target, 0);
}

/* The callee returns to the function itself, where an exception finds its unwinding rules. */
static void emit_call(struct emitter *out, uint64_t target, uint64_t return_address)
{
	EMIT(out, 0x68); /* push $low */
	emit(out, &(uint32_t){ return_address }, sizeof(uint32_t));
	EMIT(out, 0xc7, 0x44, 0x24, 0x04); /* movl $high, 4(%rsp) */
	emit(out, &(uint32_t){ return_address >> 32 }, sizeof(uint32_t));
	emit_jump(out, target);
}

static bool emit_branch(struct emitter *out, const cs_insn *decoded, uint64_t target)
{
	const uint8_t *bytes = decoded->bytes;
	const bool is_near = bytes[0] == OPCODE_ESCAPE;

	if ((bytes[is_near] & 0xf0) != (is_near ? OPCODE_NEAR_BRANCH : OPCODE_SHORT_BRANCH))
		return false;
	EMIT(out, OPCODE_ESCAPE, OPCODE_NEAR_BRANCH | (bytes[is_near] & 0xf));
	emit_distance(out, target, 0);
	return true;
}

static bool emit_plain(struct emitter *out, const cs_insn *decoded, uint64_t bias)
{
	const cs_x86 *detail = &decoded->detail->x86;

	for (uint8_t i = 0; i < detail->op_count; i++) {
		const cs_x86_op *operand = &detail->operands[i];
		const size_t at = detail->encoding.modrm_offset + 1, end = at + sizeof(int32_t);
		int32_t distance;

		if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_EIP)
			return false;
		if (operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
			continue;
		if (at < 2 || end > decoded->size || (decoded->bytes[at - 1] & 0xc7) != 0x05)
			return false;
		memcpy(&distance, decoded->bytes + at, sizeof(distance));
		if (distance != operand->mem.disp)
			return false;
		emit(out, decoded->bytes, at);
		emit_distance(out, bias + decoded->address + decoded->size + distance,
			      decoded->size - end);
		emit(out, decoded->bytes + end, decoded->size - end);
		return true;
	}
	emit(out, decoded->bytes, decoded->size);
	return true;
}

/* Emits what has the same effect at another address. Returns false if nothing has. */
static bool emit_moved(struct emitter *out, const struct instruction *moved, uint64_t bias)
{
	const cs_insn *decoded = moved->decoded;

	if (moved->flow == FLOW_BRANCH)
		return emit_branch(out, decoded, bias + moved->target);
	if (moved->flow == FLOW_LOST || (moved->flow == FLOW_CALL && !moved->target) ||
	    decoded->id == X86_INS_SYSCALL || decoded->id == X86_INS_INT3)
		return false;
	if (moved->flow == FLOW_CALL)
		emit_call(out, bias + moved->target, bias + decoded->address + decoded->size);
	else if (moved->target)
		emit_jump(out, bias + moved->target);
	else
		return emit_plain(out, decoded, bias);
	return true;
}

static uint64_t bit(unsigned number)
{
	return UINT64_C(1) << number;
}

/* The registers that a function's first instructions have used, a bit for each number. */
struct register_uses {
	uint64_t inputs; /* whose values at the entry matter */
	uint64_t changed;
	uint64_t pushed;
};

static bool reserves_stack(const cs_insn *decoded)
{
	const cs_x86_op *operands = decoded->detail->x86.operands;

	return decoded->id == X86_INS_SUB && operands[0].type == X86_OP_REG &&
	       operands[0].reg == X86_REG_RSP && operands[1].type == X86_OP_IMM;
}

static void note_read(struct register_uses *uses, unsigned id)
{
	uses->inputs |= bit(x86_64_register_number(id)) & ~uses->changed;
}

/* Whether the function can still start again after this instruction, once its stack is undone. */
static bool can_undo(const cs_insn *decoded, struct register_uses *uses)
{
	const cs_x86 *detail = &decoded->detail->x86;
	const cs_x86_op *first = &detail->operands[0];
	const unsigned id = decoded->id;
	const bool only_compares = id == X86_INS_CMP || id == X86_INS_TEST;

	if (id == X86_INS_ENDBR64 || id == X86_INS_NOP || reserves_stack(decoded))
		return true;
	for (const cs_x86_op *operand = first; operand < first + detail->op_count; operand++) {
		if (operand->type == X86_OP_MEM) {
			note_read(uses, operand->mem.base);
			note_read(uses, operand->mem.index);
		} else if (operand->type == X86_OP_REG &&
			   (operand != first || only_compares || id == X86_INS_PUSH)) {
			note_read(uses, operand->reg);
		}
	}
	if (only_compares)
		return true;

	const unsigned number = detail->op_count && first->type == X86_OP_REG && first->size >= 4
					? x86_64_register_number(first->reg)
					: 0;

	if (number && id == X86_INS_PUSH) {
		uses->pushed |= bit(number);
		return (decoded->bytes[decoded->size - 1] & 0xf8) == OPCODE_PUSH;
	}
	if (!number || (id != X86_INS_MOV && id != X86_INS_MOVABS && id != X86_INS_LEA))
		return false;
	uses->changed |= bit(number);
	return uses->pushed & bit(number) ||
	       (number <= X86_64_SCRATCH_REGISTERS && !(uses->inputs & bit(number)));
}

/* Puts the stack and the pushed registers back as they were before the instructions from `at`. */
static void emit_undoing(struct emitter *out, struct disassembler *disassembler,
			 const struct patch *patch, uint64_t at)
{
	struct instruction skipped;

	if (at == patch->address || !disassembler_read(disassembler, at, &skipped))
		return;
	emit_undoing(out, disassembler, patch, at + skipped.decoded->size);
	disassembler_read(disassembler, at, &skipped);
	if (skipped.decoded->id == X86_INS_PUSH) {
		emit(out, skipped.decoded->bytes, skipped.decoded->size);
		out->next[-1] += OPCODE_POP - OPCODE_PUSH;
	} else if (reserves_stack(skipped.decoded)) {
		EMIT(out, 0x48, 0x81, 0xc4); /* add $bytes, %rsp */
		emit(out, &(int32_t){ (int32_t)skipped.decoded->detail->x86.operands[1].imm },
		     sizeof(int32_t));
	}
}

/* Whether the bytes lie in the gap between a function's end and the next function's alignment. */
static bool is_padding(struct disassembler *disassembler, uint64_t start, uint64_t end)
{
	struct instruction next;
	uint64_t at = start;

	for (; at % FUNCTION_ALIGNMENT; at += next.decoded->size)
		if (!disassembler_read(disassembler, at, &next) ||
		    (next.decoded->id != X86_INS_NOP && next.decoded->id != X86_INS_INT3))
			return false;
	return end <= at;
}

/* Emits the function from its entry to the end of the jump, and a jump back. Completes the patch.
 */
static bool emit_prologue(struct emitter *out, struct disassembler *disassembler,
			  struct patch *patch, uint64_t bias)
{
	const uint64_t entry = patch->entry->address, end = patch->address + JUMP_BYTES;
	uint64_t at = entry;
	bool has_effect = false;

	patch->inner_starts = 0;
	while (at < end) {
		struct instruction moved;

		if (!disassembler_read(disassembler, at, &moved) || !emit_moved(out, &moved, bias))
			return false;
		patch->inner_starts |= has_effect ? bit(at - entry) : 0;
		patch->spans_instructions = at > patch->address;
		has_effect |= moved.decoded->id != X86_INS_ENDBR64 || at >= patch->address;
		at += moved.decoded->size;
		if (at >= end || moved.flow == FLOW_NEXT || moved.flow == FLOW_BRANCH)
			continue;
		/* What follows a jump or a return is reached from elsewhere, unless it is padding.
		 */
		patch->inner_starts |= bit(at - entry);
		patch->moved_bytes = JUMP_BYTES;
		return moved.flow != FLOW_CALL && at == entry + patch->entry->size &&
		       is_padding(disassembler, at, end);
	}
	emit_jump(out, bias + at);
	patch->moved_bytes = at - patch->address;
	return true;
}

static bool is_inner_start(const struct patch *patch, uint64_t address)
{
	const uint64_t offset = address - patch->entry->address;

	return offset < MAX_SKIPPED_BYTES + JUMP_BYTES && patch->inner_starts & bit(offset);
}

/* The patch that a jump to the address would break, or NULL. */
static const struct patch *patch_around(const GArray *patches, uint64_t address)
{
	if (address < g_array_index(patches, struct patch, 0).entry->address ||
	    address > g_array_index(patches, struct patch, patches->len - 1).address + JUMP_BYTES)
		return NULL;
	FOR_EACH(const struct patch, patch, patches)
		if (is_inner_start(patch, address))
			return patch;
	return NULL;
}

/* Takes every byte for the start of an instruction, so that no near jump or call is missed. */
static const struct patch *find_near_jump(const GArray *patches, struct machine_code code)
{
	for (size_t at = 0; at + JUMP_BYTES <= code.size; at++) {
		const uint8_t opcode = code.bytes[at];
		int32_t distance;

		if (opcode != OPCODE_JUMP && opcode != OPCODE_CALL &&
		    !(at && code.bytes[at - 1] == OPCODE_ESCAPE &&
		      (opcode & 0xf0) == OPCODE_NEAR_BRANCH))
			continue;
		memcpy(&distance, code.bytes + at + 1, sizeof(distance));

		const struct patch *hit =
			patch_around(patches, code.address + at + JUMP_BYTES + distance);

		if (hit)
			return hit;
	}
	return NULL;
}

static struct error *check_near_jumps(const struct object *object, const GArray *patches)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(object->elf, &count);
	const size_t overlap = JUMP_BYTES + 1;
	g_autofree uint8_t *buffer = g_malloc(SCAN_BYTES + overlap);

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		for (uint64_t done = 0; done < segment->p_filesz; done += SCAN_BYTES) {
			const struct machine_code code = {
				buffer, MIN(SCAN_BYTES + overlap, segment->p_filesz - done),
				segment->p_vaddr + done
			};

			if (!elf_file_read_all(object->elf, code.address, buffer, code.size))
				return error_new("cannot read the code of %s", object->path);

			const struct patch *hit = find_near_jump(patches, code);

			if (hit)
				return patch_refusal(object, hit,
						     "a jump leads into its first bytes");
		}
	}
	return NULL;
}

/* Short jumps into the patch can come only from the instructions right after it. */
static bool is_clear_of_short_jumps(struct disassembler *disassembler, const struct patch *patch,
				    uint64_t end)
{
	struct instruction next;

	for (uint64_t at = patch->address; at < MIN(end, patch->address + SHORT_JUMP_REACH);
	     at += next.decoded->size)
		if (!disassembler_read(disassembler, at, &next) ||
		    is_inner_start(patch, next.target))
			return false;
	return true;
}

/*
 * When a probe on the same file ends, in any process, the kernel takes such a byte for its
 * breakpoint and puts the file's byte back.
 */
static bool has_false_breakpoint(const struct patch *patch, uint64_t distance, unsigned known_bytes)
{
	for (unsigned i = 0; i < known_bytes; i++)
		if ((uint8_t)(distance >> 8 * i) == OPCODE_BREAKPOINT &&
		    is_inner_start(patch, patch->address + 1 + i))
			return true;
	return false;
}

static bool can_patch(struct disassembler *disassembler, struct patch *patch, uint64_t end)
{
	struct gate_stub trial;
	struct emitter out = { trial.code, patch->address, false };

	/* The kernel may give up between two pages of one write. */
	return patch->address % PAGE_BYTES <= PAGE_BYTES - JUMP_BYTES &&
	       emit_prologue(&out, disassembler, patch, 0) &&
	       (patch->address + patch->moved_bytes <= end ||
		is_padding(disassembler, end, patch->address + JUMP_BYTES)) &&
	       /* The low byte of a stub's address is always 0. */
	       !has_false_breakpoint(patch, -(patch->address + JUMP_BYTES), 1) &&
	       is_clear_of_short_jumps(disassembler, patch, end);
}

/*
 * Other tracers put their probes on a function's first instruction, and a probe on the jump would
 * crash the process. Next in worth is a jump that replaces one instruction, and so holds no thread.
 */
static int worth_of(const struct patch *patch)
{
	return 1 + 2 * (patch->address != patch->entry->address) + !patch->spans_instructions;
}

bool machine_plan_patch(struct disassembler *disassembler, struct patch *best, uint64_t end)
{
	const struct entry_point *entry = best->entry;
	const struct call_shape *shape = &entry->shape;
	struct register_uses uses = { .inputs = bit(shape->pointer_arg) | bit(shape->size_arg) |
						bit(shape->count_arg) };
	struct patch patch = *best;
	struct instruction skipped;
	int best_worth = 0;

	for (patch.address = entry->address; patch.address < entry->address + MAX_SKIPPED_BYTES;
	     patch.address += skipped.decoded->size) {
		if (can_patch(disassembler, &patch, end) && worth_of(&patch) > best_worth) {
			best_worth = worth_of(&patch);
			*best = patch;
		}
		if (!disassembler_read(disassembler, patch.address, &skipped) ||
		    !can_undo(skipped.decoded, &uses))
			break;
	}
	return best_worth;
}

struct error *machine_check_arrivals(struct object *object, const GArray *patches)
{
	FOR_EACH(const struct entry_point, entry, object_traits(object)->entry_points)
		if (patch_around(patches, entry->address))
			return patch_refusal(object, patch_around(patches, entry->address),
					     "another function starts in its first bytes");
	return check_near_jumps(object, patches);
}

bool machine_emit_stub(struct disassembler *disassembler, const struct patch *patch, uint64_t bias,
		       struct gate_stub *stub, uint64_t address)
{
	struct emitter out = { stub->code, address, false };
	struct patch copy = *patch;

	memset(stub->code, OPCODE_BREAKPOINT, sizeof(stub->code));
	emit_undoing(&out, disassembler, patch, patch->entry->address);
	EMIT(&out, 0xff, 0x15); /* call *handler(%rip) */
	emit_distance(&out, address + offsetof(struct gate_stub, handler), 0);
	return emit_prologue(&out, disassembler, &copy, bias) && !out.is_out_of_reach &&
	       !has_false_breakpoint(patch, address - (bias + patch->address + JUMP_BYTES),
				     sizeof(int32_t));
}

bool machine_emit_jump(uint8_t *bytes, uint64_t address, uint64_t target)
{
	struct emitter out = { bytes, address, false };

	emit_jump(&out, target);
	return !out.is_out_of_reach;
}

uint64_t machine_jump_target(const uint8_t *bytes, uint64_t address)
{
	int32_t distance;

	memcpy(&distance, bytes + 1, sizeof(distance));
	return bytes[0] == OPCODE_JUMP ? address + JUMP_BYTES + distance : 0;
}
#endif
