/* Follows every path through a resolver, and keeps track of the registers that hold constants. */
#include "target/ifunc_resolver.h"

#include "elf/linkage.h"
#include "isa/disassembler.h"

/* A real resolver has tens of instructions. */
#define MAX_STEPS 4096
#define UNKNOWN UINT64_MAX

struct resolver_path {
	uint64_t pc;
	uint64_t values[MAX_REGISTER_NUMBER + 1]; /* or UNKNOWN */
};

struct resolver_walk {
	const struct elf_file *file;
	struct disassembler *disassembler;
	GArray *pending; /* struct resolver_path */
	GArray *choices;
};

static unsigned number_of(const struct resolver_walk *walk, unsigned id)
{
	return walk->disassembler->is_arm64 ? arm64_register_number(id)
					    : x86_64_register_number(id);
}

static uint64_t value_of(const struct resolver_walk *walk, const struct resolver_path *path,
			 unsigned id)
{
	const unsigned number = number_of(walk, id);

	return number ? path->values[number] : UNKNOWN;
}

static void forget_up_to(struct resolver_path *path, unsigned last_number)
{
	for (unsigned i = 0; i <= last_number; i++)
		path->values[i] = UNKNOWN;
}

static uint64_t slot_value(const struct resolver_walk *walk, uint64_t slot)
{
	struct elf_linked_symbol symbol;

	return elf_slot_symbol(walk->file, slot, &symbol) && symbol.address ? symbol.address
									    : UNKNOWN;
}

/* What an instruction puts into its first operand: one of two values, for a conditional move. */
struct assignment {
	unsigned destination; /* capstone's id, or 0 if the effect is unknown */
	uint64_t value;
	uint64_t other_value;
};

static struct assignment x86_effect(const struct resolver_walk *walk,
				    const struct resolver_path *path, const cs_insn *decoded)
{
	const cs_x86 *detail = &decoded->detail->x86;
	const cs_x86_op *to = &detail->operands[0], *from = &detail->operands[1];
	const bool is_conditional =
		cs_insn_group(walk->disassembler->capstone, decoded, X86_GRP_CMOV);
	uint64_t value = UNKNOWN;

	if ((decoded->id != X86_INS_MOV && decoded->id != X86_INS_LEA && !is_conditional) ||
	    to->type != X86_OP_REG || to->size < sizeof(uint32_t))
		return (struct assignment){ 0 };
	if (from->type == X86_OP_IMM)
		value = from->imm;
	else if (from->type == X86_OP_REG)
		value = value_of(walk, path, from->reg);
	else if (from->mem.base == X86_REG_RIP && decoded->id == X86_INS_LEA)
		value = path->pc + from->mem.disp;
	else if (from->mem.base == X86_REG_RIP)
		value = slot_value(walk, path->pc + from->mem.disp);
	return (struct assignment){ to->reg, value,
				    is_conditional ? value_of(walk, path, to->reg) : value };
}

static struct assignment arm64_effect(const struct resolver_walk *walk,
				      const struct resolver_path *path, const cs_insn *decoded)
{
	const cs_arm64 *detail = &decoded->detail->arm64;
	const cs_arm64_op *operands = detail->operands;
	const uint64_t source =
		value_of(walk, path,
			 operands[1].type == ARM64_OP_MEM ? operands[1].mem.base : operands[1].reg);
	uint64_t value;

	if (decoded->id == ARM64_INS_CSEL)
		return (struct assignment){ operands[0].reg, source,
					    value_of(walk, path, operands[2].reg) };
	if (decoded->id == ARM64_INS_ADRP || decoded->id == ARM64_INS_ADR)
		value = operands[1].imm;
	else if (decoded->id == ARM64_INS_MOV && operands[1].type == ARM64_OP_REG)
		value = source;
	else if (decoded->id == ARM64_INS_ADD && source != UNKNOWN &&
		 operands[2].type == ARM64_OP_IMM)
		value = source + (operands[2].imm << operands[2].shift.value);
	else if (decoded->id == ARM64_INS_LDR && operands[1].type == ARM64_OP_MEM &&
		 source != UNKNOWN && !operands[1].mem.index && !detail->writeback)
		value = slot_value(walk, source + operands[1].mem.disp);
	else
		return (struct assignment){ 0 };
	return (struct assignment){ operands[0].reg, value, value };
}

static void apply(struct resolver_walk *walk, struct resolver_path *path, struct instruction next)
{
	const bool is_arm64 = walk->disassembler->is_arm64;
	const struct assignment effect =
		(is_arm64 ? arm64_effect : x86_effect)(walk, path, next.decoded);
	cs_regs written;

	/* Capstone 4 takes a comparison for a write. */
	if (is_arm64 && (next.decoded->id == ARM64_INS_CMP || next.decoded->id == ARM64_INS_TST))
		return;
	if (next.flow == FLOW_CALL)
		forget_up_to(path, is_arm64 ? ARM64_SCRATCH_REGISTERS : X86_64_SCRATCH_REGISTERS);
	for (uint8_t i = disassembler_written(walk->disassembler, written); i--;)
		path->values[number_of(walk, written[i])] = UNKNOWN;
	if (effect.other_value != effect.value) {
		path->values[number_of(walk, effect.destination)] = effect.other_value;
		g_array_append_val(walk->pending, *path);
	}
	path->values[number_of(walk, effect.destination)] = effect.value;
	path->values[0] = UNKNOWN;
}

static bool add_choice(struct resolver_walk *walk, uint64_t address)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(walk->file, &count);

	for (size_t i = 0; i < count; i++) {
		if (segments[i].p_type == PT_LOAD && segments[i].p_flags & PF_X &&
		    address - segments[i].p_vaddr < segments[i].p_filesz) {
			g_array_append_val(walk->choices, address);
			return true;
		}
	}
	return false;
}

/* Queues the paths that go on from one instruction. Returns false if one cannot be followed. */
static bool step(struct resolver_walk *walk, struct resolver_path path)
{
	const bool is_arm64 = walk->disassembler->is_arm64;
	struct instruction next;

	if (!disassembler_read(walk->disassembler, path.pc, &next))
		return false;
	path.pc += next.decoded->size;
	if (next.flow == FLOW_RETURN)
		return add_choice(
			walk,
			path.values[is_arm64 ? ARM64_RESULT_REGISTER : X86_64_RESULT_REGISTER]);
	if (next.flow == FLOW_NEXT || next.flow == FLOW_CALL) {
		apply(walk, &path, next);
		g_array_append_val(walk->pending, path);
		return true;
	}
	if (next.flow == FLOW_BRANCH)
		g_array_append_val(walk->pending, path);
	path.pc = next.target;
	if (path.pc)
		g_array_append_val(walk->pending, path);
	return path.pc;
}

bool resolver_choices(const struct elf_file *file, uint64_t resolver, GArray *choices)
{
	AUTO(disassembler) *disassembler = disassembler_new(elf_file_header(file)->e_machine, file);
	g_autoptr(GArray) pending = g_array_new(false, false, sizeof(struct resolver_path));
	g_autoptr(GHashTable) visited = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
							      (GDestroyNotify)g_bytes_unref, NULL);
	struct resolver_walk walk = { file, disassembler, pending, choices };
	struct resolver_path start = { .pc = resolver };
	bool is_whole = true;

	if (!disassembler)
		return false;
	forget_up_to(&start, MAX_REGISTER_NUMBER);
	g_array_append_val(pending, start);
	for (guint i = 0; i < MIN(pending->len, MAX_STEPS); i++) {
		const struct resolver_path path = g_array_index(pending, struct resolver_path, i);

		if (g_hash_table_add(visited, g_bytes_new(&path, sizeof(path))))
			is_whole &= step(&walk, path);
	}
	return is_whole && pending->len <= MAX_STEPS;
}
