/* Follows every path through a resolver, and keeps track of the registers that hold constants. */
#include "target/ifunc_resolver.h"

#include <capstone.h>

#include "elf/linkage.h"

/* A real resolver has tens of instructions. */
#define MAX_STEPS 4096
#define MAX_INSTRUCTION_BYTES 16
/* Registers are numbered from the one for results. This number stands for all that we ignore. */
#define OTHER_REGISTER 31
#define UNKNOWN UINT64_MAX

struct resolver_path {
	uint64_t pc;
	uint64_t values[OTHER_REGISTER + 1]; /* or UNKNOWN */
};

struct resolver_walk {
	const struct elf_file *file;
	bool is_arm64;
	csh handle;
	GArray *pending; /* struct resolver_path */
	GArray *choices;
};

/* In x86_number()'s order and on arm64, the registers that a call may change come first. */
#define SCRATCH_COUNT(walk) ((walk)->is_arm64 ? 19U : 9U)

static unsigned x86_number(unsigned id)
{
#define OLD(x)                                                                                   \
	{                                                                                        \
		X86_REG_R##x##X, X86_REG_E##x##X, X86_REG_##x##X, X86_REG_##x##L, X86_REG_##x##H \
	}
#define INDEX(x)                                                        \
	{                                                               \
		X86_REG_R##x, X86_REG_E##x, X86_REG_##x, X86_REG_##x##L \
	}
#define NEW(n)                                                                  \
	{                                                                       \
		X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B \
	}
	static const uint16_t parts[][5] = {
		OLD(A),	 OLD(C), OLD(D),    INDEX(SI), INDEX(DI), NEW(8),  NEW(9),  NEW(10),
		NEW(11), OLD(B), INDEX(BP), NEW(12),   NEW(13),	  NEW(14), NEW(15),
	};

	for (unsigned number = 0; id && number < G_N_ELEMENTS(parts); number++)
		for (size_t i = 0; i < G_N_ELEMENTS(*parts); i++)
			if (parts[number][i] == id)
				return number;
	return OTHER_REGISTER;
}

static unsigned number_of(const struct resolver_walk *walk, unsigned id)
{
	if (!walk->is_arm64)
		return x86_number(id);
	if (id >= ARM64_REG_X0 && id <= ARM64_REG_X28)
		return id - ARM64_REG_X0;
	return id >= ARM64_REG_W0 && id <= ARM64_REG_W28 ? id - ARM64_REG_W0 : OTHER_REGISTER;
}

static uint64_t value_of(const struct resolver_walk *walk, const struct resolver_path *path,
			 unsigned id)
{
	const unsigned number = number_of(walk, id);

	return number == OTHER_REGISTER ? UNKNOWN : path->values[number];
}

static void forget(struct resolver_path *path, unsigned count)
{
	while (count--)
		path->values[count] = UNKNOWN;
}

static uint64_t slot_value(const struct resolver_walk *walk, uint64_t slot)
{
	struct elf_linked_symbol symbol;

	return elf_slot_symbol(walk->file, slot, &symbol) && symbol.address ? symbol.address
									    : UNKNOWN;
}

/* What an instruction puts into its first operand: one of two values, for a conditional move. */
struct effect {
	unsigned destination; /* capstone's id, or 0 if we do not know the instruction */
	uint64_t value;
	uint64_t other_value;
};

static struct effect x86_effect(const struct resolver_walk *walk, const struct resolver_path *path,
				const cs_insn *decoded)
{
	const cs_x86 *detail = &decoded->detail->x86;
	const cs_x86_op *to = &detail->operands[0], *from = &detail->operands[1];
	const bool is_conditional = cs_insn_group(walk->handle, decoded, X86_GRP_CMOV);
	uint64_t value = UNKNOWN;

	if ((decoded->id != X86_INS_MOV && decoded->id != X86_INS_LEA && !is_conditional) ||
	    to->type != X86_OP_REG || to->size < sizeof(uint32_t))
		return (struct effect){ 0 };
	if (from->type == X86_OP_IMM)
		value = from->imm;
	else if (from->type == X86_OP_REG)
		value = value_of(walk, path, from->reg);
	else if (from->mem.base == X86_REG_RIP && decoded->id == X86_INS_LEA)
		value = path->pc + from->mem.disp;
	else if (from->mem.base == X86_REG_RIP)
		value = slot_value(walk, path->pc + from->mem.disp);
	return (struct effect){ to->reg, value,
				is_conditional ? value_of(walk, path, to->reg) : value };
}

static struct effect arm64_effect(const struct resolver_walk *walk,
				  const struct resolver_path *path, const cs_insn *decoded)
{
	const cs_arm64 *detail = &decoded->detail->arm64;
	const cs_arm64_op *operands = detail->operands;
	const uint64_t source =
		value_of(walk, path,
			 operands[1].type == ARM64_OP_MEM ? operands[1].mem.base : operands[1].reg);
	uint64_t value;

	if (decoded->id == ARM64_INS_CSEL)
		return (struct effect){ operands[0].reg, source,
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
		return (struct effect){ 0 };
	return (struct effect){ operands[0].reg, value, value };
}

static void apply(struct resolver_walk *walk, struct resolver_path *path, const cs_insn *decoded)
{
	const struct effect effect =
		(walk->is_arm64 ? arm64_effect : x86_effect)(walk, path, decoded);
	cs_regs read, written;
	uint8_t read_count, written_count = 0;

	/* Capstone 4 takes a comparison for a write, and does not put arm64's calls in their group.
	 */
	if (walk->is_arm64 && (decoded->id == ARM64_INS_CMP || decoded->id == ARM64_INS_TST))
		return;
	if (walk->is_arm64 ? decoded->id == ARM64_INS_BL || decoded->id == ARM64_INS_BLR
			   : decoded->id == X86_INS_CALL)
		forget(path, SCRATCH_COUNT(walk));
	cs_regs_access(walk->handle, decoded, read, &read_count, written, &written_count);
	for (uint8_t i = 0; i < written_count; i++)
		path->values[number_of(walk, written[i])] = UNKNOWN;
	if (effect.other_value != effect.value) {
		path->values[number_of(walk, effect.destination)] = effect.other_value;
		g_array_append_val(walk->pending, *path);
	}
	path->values[number_of(walk, effect.destination)] = effect.value;
	path->values[OTHER_REGISTER] = UNKNOWN;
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

/* 0 if the jump is indirect. */
static uint64_t target_of(const struct resolver_walk *walk, const cs_insn *decoded)
{
	const cs_arm64 *arm64 = &decoded->detail->arm64;
	const cs_x86_op *x86 = decoded->detail->x86.operands;

	if (!walk->is_arm64)
		return x86->type == X86_OP_IMM ? x86->imm : 0;

	const cs_arm64_op *last = &arm64->operands[MAX(arm64->op_count, 1) - 1];

	return last->type == ARM64_OP_IMM ? last->imm : 0;
}

/* Queues the paths that go on from one instruction. Returns false if one cannot be followed. */
static bool step(struct resolver_walk *walk, struct resolver_path path, cs_insn *decoded)
{
	uint8_t window[MAX_INSTRUCTION_BYTES];
	const uint8_t *bytes = window;
	size_t size = elf_file_read(walk->file, path.pc, window, sizeof(window));

	if (!cs_disasm_iter(walk->handle, &bytes, &size, &path.pc, decoded))
		return false;

	const char *name = decoded->mnemonic;

	if (g_str_has_suffix(name, "ret"))
		return add_choice(walk, path.values[0]);
	if (!cs_insn_group(walk->handle, decoded, CS_GRP_JUMP) || g_str_has_prefix(name, "bl")) {
		apply(walk, &path, decoded);
		g_array_append_val(walk->pending, path);
		return true;
	}
	if (!g_str_has_suffix(name, "jmp") && !g_str_equal(name, "b") && !g_str_equal(name, "br"))
		g_array_append_val(walk->pending, path);
	path.pc = target_of(walk, decoded);
	if (path.pc)
		g_array_append_val(walk->pending, path);
	return path.pc;
}

bool resolver_choices(const struct elf_file *file, uint64_t resolver, GArray *choices)
{
	const unsigned machine = elf_file_header(file)->e_machine;
	g_autoptr(GArray) pending = g_array_new(false, false, sizeof(struct resolver_path));
	g_autoptr(GHashTable) visited = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
							      (GDestroyNotify)g_bytes_unref, NULL);
	struct resolver_walk walk = { file, machine == EM_AARCH64, 0, pending, choices };
	struct resolver_path start = { .pc = resolver };
	bool is_whole = true;

	if ((machine != EM_X86_64 && !walk.is_arm64) ||
	    cs_open(walk.is_arm64 ? CS_ARCH_ARM64 : CS_ARCH_X86,
		    walk.is_arm64 ? CS_MODE_LITTLE_ENDIAN : CS_MODE_64, &walk.handle))
		return false;
	cs_option(walk.handle, CS_OPT_DETAIL, CS_OPT_ON);

	cs_insn *decoded = cs_malloc(walk.handle);

	forget(&start, G_N_ELEMENTS(start.values));
	g_array_append_val(pending, start);
	for (guint i = 0; i < MIN(pending->len, MAX_STEPS); i++) {
		const struct resolver_path path = g_array_index(pending, struct resolver_path, i);

		if (g_hash_table_add(visited, g_bytes_new(&path, sizeof(path))))
			is_whole &= step(&walk, path, decoded);
	}
	cs_free(decoded, 1);
	cs_close(&walk.handle);
	return is_whole && pending->len <= MAX_STEPS;
}
