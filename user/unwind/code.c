#include "unwind/code.h"

#include "elf/symbols.h"
#include "unwind/instruction.h"

#ifdef __aarch64__
/* mov x8, #139; svc #0 */
static const uint8_t sigreturn_code[] = { 0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4 };
static const uint8_t call_sizes[] = { 4 };
#else
/* mov $15, %rax; syscall */
static const uint8_t sigreturn_code[] = { 0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05 };
static const uint8_t call_sizes[] = { 2, 3, 4, 5, 6, 7 };
#endif

enum {
	MAX_ENTRY_CODE_BYTES = 256,
	MAX_INSTRUCTIONS_TO_EXIT = 12,
	MAX_INSTRUCTIONS_TO_RETURN = 1000,
	STACK_ALIGNMENT = 16, /* at every call */
};

bool code_returns_from_signal(const struct elf_file *file, uint64_t pc)
{
	uint8_t code[sizeof(sigreturn_code)];

	return elf_file_read(file, pc, code, sizeof(code)) == sizeof(code) &&
	       memcmp(code, sigreturn_code, sizeof(code)) == 0;
}

/* Anything but FLOW_CALL if no call can end at pc. */
static struct instruction call_before(struct disassembler *disassembler, uint64_t pc)
{
	for (size_t i = 0; i < G_N_ELEMENTS(call_sizes); i++) {
		const struct instruction call = disassembler_read(disassembler, pc - call_sizes[i]);

		if (call.flow == FLOW_CALL && call.size == call_sizes[i])
			return call;
	}
	return (struct instruction){ .flow = FLOW_LOST };
}

bool code_follows_call(const struct elf_file *file, uint64_t pc)
{
	AUTO(disassembler) *disassembler = disassembler_new(file);

	return call_before(disassembler, pc).flow == FLOW_CALL;
}

/* The dynamic loader runs constructors from its entry code, which has no CFI. */
static bool is_in_entry_code(struct disassembler *disassembler, uint64_t entry, uint64_t pc)
{
	if (pc - entry > MAX_ENTRY_CODE_BYTES)
		return false;
	while (entry < pc) {
		const struct instruction instruction = disassembler_read(disassembler, entry);

		/* Entry code sets up the stack pointer by means of its own. */
		if (!instruction.size || instruction.flow == FLOW_JUMP ||
		    instruction.flow == FLOW_RETURN)
			return false;
		entry += instruction.size;
	}
	return entry == pc;
}

/* musl has no CFI, and its exit(main()) and pthread_exit(routine()) have no epilogue to follow. */
static bool exits_with_result(struct elf_file *file, struct disassembler *disassembler, uint64_t pc)
{
	const struct instruction before = call_before(disassembler, pc);
	bool has_result = before.flow == FLOW_CALL && !before.target;
	struct elf_function callee;

	for (unsigned i = 0; i < MAX_INSTRUCTIONS_TO_EXIT; i++) {
		const struct instruction instruction = disassembler_read(disassembler, pc);

		if (instruction.flow == FLOW_CALL && instruction.target)
			return has_result && elf_function_at(file, instruction.target, &callee) &&
			       (g_str_equal(callee.name, "exit") ||
				g_str_has_suffix(callee.name, "pthread_exit"));
		if (instruction.flow == FLOW_CALL)
			has_result = true;
		else if (instruction.flow != FLOW_NEXT)
			return false;
		pc += instruction.size;
	}
	return false;
}

bool code_is_outermost(struct elf_file *file, uint64_t pc)
{
	AUTO(disassembler) *disassembler = disassembler_new(file);

	return is_in_entry_code(disassembler, elf_file_header(file)->e_entry, pc) ||
	       exits_with_result(file, disassembler, pc);
}

/* One way on from the return address. Offsets count from what the base held there. */
struct path {
	uint64_t pc;
	uint8_t base;
	int64_t sp;
	int64_t intact_from; /* what lies below may have been pushed on the way */
	bool has_changed_fp;
	int64_t loaded_from[LOADS_OTHER + 1];
	uint16_t loaded; /* a bit for each of those */
};

static bool follow(struct path *path, const struct instruction *instruction)
{
	if (instruction->sets_sp_to_fp) {
		if (path->has_changed_fp)
			return false;
		*path = (struct path){ .pc = path->pc, .base = BASE_FP, .intact_from = INT64_MIN };
	}
	for (uint8_t i = 0; i < instruction->load_count; i++) {
		const int64_t offset = path->sp + instruction->load_offset + 8 * i;

		if (offset < path->intact_from)
			continue;
		path->loaded_from[instruction->loaded[i]] = offset;
		path->loaded |= 1 << instruction->loaded[i];
	}
	path->has_changed_fp |= instruction->changes_fp || path->loaded >> BASE_FP & 1;
	path->sp += instruction->sp_change;
	path->intact_from = MAX(path->intact_from, path->sp);
	path->pc += instruction->size;
	return instruction->flow != FLOW_LOST;
}

static struct unwind_rule rule_at_return(const struct path *path)
{
	struct unwind_rule rule = { .kind = RULE_PLAIN,
				    .base = path->base,
				    .cfa_offset = path->sp };

	if (path->sp < 0 || path->sp > INT16_MAX * 8)
		return (struct unwind_rule){ .kind = RULE_NONE };
	if (path->loaded >> LOADS_RETURN_ADDRESS & 1) {
		rule.return_slot = (path->loaded_from[LOADS_RETURN_ADDRESS] - path->sp) / 8;
	} else {
		rule.flags = RETURN_IN_REGISTER;
		rule.return_slot = BASE_SCRATCH + DWARF_RETURN_ADDRESS;
	}
	for (unsigned i = 0; i < PRESERVED_REGISTERS; i++)
		if (path->loaded >> i & 1)
			rule.slots[i] = (path->loaded_from[i] - path->sp) / 8;
	return rule;
}

/*
 * After a call that never returns, a path runs on into the next function. That one's return does
 * not take down our frame, and shows by a missing return address or a misaligned stack.
 */
static bool fits_a_call(const struct unwind_rule *rule)
{
	return !rule->flags && rule->cfa_offset && rule->cfa_offset % STACK_ALIGNMENT == 0;
}

/* Breadth first. Other code than that after a call has no such check, so its paths avoid calls. */
static struct unwind_rule search_for_return(const struct elf_file *file, uint64_t pc,
					    bool follows_call)
{
	AUTO(disassembler) *disassembler = disassembler_new(file);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	g_autoptr(GArray) queue = g_array_new(FALSE, FALSE, sizeof(struct path));
	struct path path = { .pc = pc, .base = BASE_SP };

	g_array_append_val(queue, path);
	for (guint i = 0; i < MIN(queue->len, MAX_INSTRUCTIONS_TO_RETURN); i++) {
		path = g_array_index(queue, struct path, i);
		if (!g_hash_table_add(seen, GSIZE_TO_POINTER(path.pc)))
			continue;

		const struct instruction instruction = disassembler_read(disassembler, path.pc);

		if (!follow(&path, &instruction) ||
		    (instruction.flow == FLOW_CALL && !follows_call))
			continue;
		if (instruction.flow == FLOW_RETURN) {
			const struct unwind_rule rule = rule_at_return(&path);

			if (rule.kind != RULE_NONE && (!follows_call || fits_a_call(&rule)))
				return rule;
		} else if (instruction.flow != FLOW_JUMP) {
			g_array_append_val(queue, path);
		}
		path.pc = instruction.target;
		if (instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH)
			g_array_append_val(queue, path);
	}
	return (struct unwind_rule){ .kind = RULE_NONE };
}

struct unwind_rule code_rule(const struct elf_file *file, uint64_t pc)
{
	return search_for_return(file, pc, true);
}

struct unwind_rule code_interrupted_rule(const struct elf_file *file, uint64_t address)
{
	struct unwind_rule rule = search_for_return(file, address, false);

	if (rule.kind == RULE_PLAIN && rule.base == BASE_SP) {
		/* Taken from the signal frame, so that the rule fails if there was no signal. */
		rule.kind = RULE_GENERAL;
		rule.base = BASE_SCRATCH + DWARF_SP;
		return rule;
	}
	return (struct unwind_rule){ .kind = RULE_NONE };
}
