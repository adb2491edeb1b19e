#include "unwind/paths.h"

#include "elf/symbols/symbols.h"
#include "unwind/stack_effect.h"

enum {
	MAX_INSTRUCTIONS = 1000,
	STACK_ALIGNMENT = 16, /* at every call */
};

/* One way through the code. Offsets count from what the base held at its start. */
struct code_path {
	uint64_t pc;
	uint8_t base;
	int64_t sp;
	int64_t intact_from; /* what lies below may have been pushed on the way */
	bool has_changed_fp;
	int64_t slots[OTHER_REGISTER + 1]; /* where the caller's registers are */
	uint16_t has_slots;		   /* a bit for each slot */
};

/* Breadth first. */
struct path_search {
	struct disassembler *disassembler;
	GHashTable *seen; /* a pc to the sp there */
	GArray *queue;	  /* struct code_path */
	guint taken;
	bool sp_varies; /* two paths met with different sp, as in a loop that pushes */
};

static struct path_search *search_new(const struct elf_file *file, const struct code_path *start)
{
	struct path_search *search = g_new0(struct path_search, 1);

	search->disassembler = disassembler_new(OWN_MACHINE, file);
	search->seen = g_hash_table_new(NULL, NULL);
	search->queue = g_array_new(FALSE, FALSE, sizeof(struct code_path));
	g_array_append_vals(search->queue, start, 1);
	return search;
}

static void search_free(struct path_search *search)
{
	disassembler_free(search->disassembler);
	g_hash_table_unref(search->seen);
	g_array_unref(search->queue);
	g_free(search);
}
DEFINE_AUTO(path_search, search_free)

static bool search_take(struct path_search *search, struct code_path *path,
			struct stack_effect *instruction)
{
	while (search->taken < MIN(search->queue->len, MAX_INSTRUCTIONS)) {
		*path = g_array_index(search->queue, struct code_path, search->taken++);

		void *pc = GSIZE_TO_POINTER(path->pc), *sp = GSIZE_TO_POINTER(path->sp),
		     *earlier_sp;

		if (!g_hash_table_lookup_extended(search->seen, pc, NULL, &earlier_sp)) {
			g_hash_table_insert(search->seen, pc, sp);
			*instruction = stack_effect_at(search->disassembler, path->pc);
			return true;
		}
		search->sp_varies |= sp != earlier_sp;
	}
	return false;
}

/* Queues what may follow the instruction that the path has just passed. */
static void search_go_on(struct path_search *search, struct code_path path,
			 const struct stack_effect *instruction)
{
	if (instruction->flow != FLOW_JUMP && instruction->flow != FLOW_RETURN)
		g_array_append_val(search->queue, path);
	path.pc = instruction->target;
	if (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH)
		g_array_append_val(search->queue, path);
}

static bool has_slot(const struct code_path *path, unsigned name)
{
	return path->has_slots >> name & 1;
}

static void set_slot(struct code_path *path, unsigned name, int64_t offset)
{
	path->slots[name] = offset;
	path->has_slots |= 1 << name;
}

static bool move_past(struct code_path *path, const struct stack_effect *instruction)
{
	path->has_changed_fp |= instruction->changes_fp;
	path->sp += instruction->sp_change;
	path->pc += instruction->size;
	return instruction->flow != FLOW_LOST;
}

/* The caller's registers are where they are last loaded from. */
static bool follow_loads(struct code_path *path, const struct stack_effect *instruction)
{
	const struct transfer *transfer = &instruction->transfer;

	if (instruction->sets_sp_to_fp) {
		if (path->has_changed_fp)
			return false;
		*path = (struct code_path){ .pc = path->pc,
					    .base = BASE_FP,
					    .intact_from = INT64_MIN };
	}
	for (uint8_t i = 0; !transfer->is_store && i < transfer->count; i++) {
		const int64_t offset = path->sp + transfer->offset + 8 * i;

		if (offset >= path->intact_from)
			set_slot(path, transfer->registers[i], offset);
	}
	path->has_changed_fp |= has_slot(path, BASE_FP);
	path->intact_from = MAX(path->intact_from, path->sp + instruction->sp_change);
	return move_past(path, instruction);
}

/* The caller's registers are where they are first stored. */
static bool follow_stores(struct code_path *path, const struct stack_effect *instruction)
{
	const struct transfer *transfer = &instruction->transfer;

	/* A frame pointer is more reliable than sp: V8's callees return with sp changed. */
	if (instruction->sets_fp_to_sp && path->sp == -8)
		return false;
	for (uint8_t i = 0; transfer->is_store && i < transfer->count; i++)
		if (!has_slot(path, transfer->registers[i]))
			set_slot(path, transfer->registers[i], path->sp + transfer->offset + 8 * i);
	return !instruction->sets_sp_to_fp && move_past(path, instruction) &&
	       (!path->has_changed_fp || has_slot(path, BASE_FP));
}

/* `cfa` is an offset of the path's, and `cfa_offset` counts from the base at the rule's address. */
static struct unwind_rule rule_of(const struct code_path *path, int64_t cfa, int64_t cfa_offset)
{
	struct unwind_rule rule = { .kind = RULE_PLAIN,
				    .base = path->base,
				    .cfa_offset = cfa_offset };

	if (cfa_offset < 0 || cfa_offset > INT16_MAX * 8)
		return NO_RULE;
	if (has_slot(path, RETURN_ADDRESS)) {
		rule.return_slot = (path->slots[RETURN_ADDRESS] - cfa) / 8;
	} else {
		rule.flags = RETURN_IN_REGISTER;
		rule.return_slot = BASE_SCRATCH + DWARF_RETURN_ADDRESS;
	}
	for (unsigned i = 0; i < PRESERVED_REGISTERS; i++)
		if (has_slot(path, i))
			rule.slots[i] = (path->slots[i] - cfa) / 8;
	return rule;
}

/*
 * After a call that never returns, a path runs on into other code. That has another frame, which
 * shows by a missing return address or a misaligned stack.
 */
static bool fits_a_call(const struct unwind_rule *rule)
{
	return !rule->flags && rule->cfa_offset && rule->cfa_offset % STACK_ALIGNMENT == 0;
}

/* An interrupted instruction's rule has no such check, so its paths avoid calls. */
static struct unwind_rule search_for_return(const struct elf_file *file, uint64_t pc,
					    bool follows_call)
{
	struct code_path path = { .pc = pc, .base = BASE_SP };
	AUTO(path_search) *search = search_new(file, &path);
	struct stack_effect instruction;
	bool has_frame_pointer = false;

	while (search_take(search, &path, &instruction)) {
		if (!follow_loads(&path, &instruction) ||
		    (instruction.flow == FLOW_CALL && !follows_call))
			continue;
		has_frame_pointer |= path.base == BASE_FP;
		if (instruction.flow == FLOW_RETURN) {
			const struct unwind_rule rule = rule_of(&path, path.sp, path.sp);

			if (rule.kind != RULE_NONE && (!follows_call || fits_a_call(&rule)))
				return rule;
		}
		search_go_on(search, path, &instruction);
	}
	return has_frame_pointer ? FRAME_POINTER_RULE : NO_RULE;
}

struct unwind_rule rule_by_epilogue(const struct elf_file *file, uint64_t pc)
{
	return search_for_return(file, pc, true);
}

struct unwind_rule rule_by_interrupted_epilogue(const struct elf_file *file, uint64_t address)
{
	struct unwind_rule rule = search_for_return(file, address, false);

	if (rule.kind != RULE_PLAIN || rule.base != BASE_SP)
		return NO_RULE;
	/* Taken from the signal frame, so that the rule fails if there was no signal. */
	rule.kind = RULE_GENERAL;
	rule.base = BASE_SCRATCH + DWARF_SP;
	return rule;
}

struct unwind_rule rule_by_prologue(struct elf_file *file, uint64_t pc)
{
	struct elf_function function;

	/* A function's cold part has a symbol, but is entered with its frame in place. */
	if (!elf_function_at(file, pc - 1, &function) || strstr(function.name, ".cold"))
		return NO_RULE;

	struct code_path path = { .pc = function.address,
				  .base = BASE_SP,
				  .has_slots = BYTES_PUSHED_BY_CALL ? 1 << RETURN_ADDRESS : 0 };
	AUTO(path_search) *search = search_new(file, &path);
	struct stack_effect instruction;
	struct unwind_rule rule = NO_RULE;

	while (search_take(search, &path, &instruction)) {
		if (path.pc - function.address >= function.size ||
		    !follow_stores(&path, &instruction))
			continue;
		if (instruction.flow == FLOW_CALL && path.pc == pc)
			rule = rule_of(&path, BYTES_PUSHED_BY_CALL, BYTES_PUSHED_BY_CALL - path.sp);
		search_go_on(search, path, &instruction);
	}
	return fits_a_call(&rule) && !search->sp_varies ? rule : NO_RULE;
}
