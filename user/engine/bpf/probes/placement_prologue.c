#include "engine/bpf/probes/placement_prologue.h"

/* The probes read this many arguments. */
#define ARGUMENT_REGISTERS 5

/* For each scratch register: the one whose value at entry it now holds, or 0. */
struct origins {
	uint8_t of[SCRATCH_REGISTERS + 1];
};

/* Finds the register that an argument has moved to. */
static bool relocate(const struct origins *origins, __u8 *argument)
{
	if (!*argument || origins->of[*argument] == *argument)
		return true;
	for (uint8_t number = 1; number <= ARGUMENT_REGISTERS; number++) {
		if (origins->of[number] == *argument) {
			*argument = number;
			return true;
		}
	}
	return false;
}

static bool relocate_shape(const struct origins *origins, struct call_shape *shape)
{
	if (call_is_counted(shape->action))
		return relocate(origins, &shape->pointer_arg) &&
		       relocate(origins, &shape->size_arg) && relocate(origins, &shape->count_arg);
	/* The probes read the other calls' arguments at fixed places. */
	for (uint8_t number = 1; number <= ARGUMENT_REGISTERS; number++)
		if (origins->of[number] != number)
			return false;
	return true;
}

/* Reads up to and including the next emulated instruction. */
static bool find_emulated(struct disassembler *disassembler, struct machine_code *code,
			  struct origins *origins, struct prologue_site *site)
{
	struct probe_instruction *next = &site->instruction;
	uint8_t tested_before = 0;

	while (probe_instruction_next(disassembler, code, next)) {
		if (next->treatment == TREATMENT_EMULATED) {
			next->zero_tested = next->zero_tested ?: tested_before;
			return relocate_shape(origins, &site->shape);
		}
		if (!next->is_plain)
			break;
		if (next->written)
			origins->of[next->written] = origins->of[next->copied_from];
		tested_before = next->zero_tested;
	}
	return false;
}

/* free(NULL) counts nowhere, and can be half of a program's frees. */
static bool turns_null_away(const struct prologue_site *site)
{
	return site->shape.action == CALL_FREE && site->instruction.branches_on_zero &&
	       site->instruction.zero_tested == site->shape.pointer_arg;
}

/* Whether the function is certain never to jump back to between its entry and the site. */
static bool is_passed_once(struct disassembler *disassembler, struct machine_code code,
			   uint64_t site)
{
	const uint64_t entry = code.address;
	struct probe_instruction next;

	if (site == entry)
		return true;
	while (probe_instruction_next(disassembler, &code, &next))
		if (next.target > entry && next.target <= site)
			return false;
	return code.size == 0;
}

bool prologue_choose_site(struct disassembler *disassembler, struct machine_code function,
			  struct call_shape shape, struct prologue_site *site)
{
	struct machine_code rest = function;
	struct prologue_site next = { .shape = shape };
	struct origins origins;
	bool is_found = false;

	for (int number = 0; number <= SCRATCH_REGISTERS; number++)
		origins.of[number] = number;
	while (find_emulated(disassembler, &rest, &origins, &next) &&
	       is_passed_once(disassembler, function, next.instruction.address)) {
		*site = next;
		if (!turns_null_away(site))
			return true;
		is_found = true;
		next.shape = shape;
	}
	if (is_found)
		return true;
	site->shape = shape;
	return probe_instruction_next(disassembler, &function, &site->instruction) &&
	       site->instruction.treatment != TREATMENT_REFUSED;
}
