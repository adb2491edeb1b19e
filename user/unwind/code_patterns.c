#include "unwind/code_patterns.h"

#include "elf/symbols/symbols.h"
#include "unwind/stack_effect.h"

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
	MAX_BYTES_TO_EXIT = 16,
};

static bool has_code(const struct elf_file *file, uint64_t address, const void *code, size_t size)
{
	uint8_t found[16];

	return elf_file_read_all(file, address, found, size) && memcmp(found, code, size) == 0;
}

bool code_returns_from_signal(const struct elf_file *file, uint64_t pc)
{
	return has_code(file, pc, sigreturn_code, sizeof(sigreturn_code));
}

/* Anything but FLOW_CALL if no call can end at pc. */
static struct stack_effect call_before(struct disassembler *disassembler, uint64_t pc)
{
	for (size_t i = 0; i < G_N_ELEMENTS(call_sizes); i++) {
		const struct stack_effect call = stack_effect_at(disassembler, pc - call_sizes[i]);

		if (call.flow == FLOW_CALL && call.size == call_sizes[i])
			return call;
	}
	return (struct stack_effect){ .flow = FLOW_LOST };
}

bool code_follows_call(const struct elf_file *file, uint64_t pc)
{
	AUTO(disassembler) *disassembler = disassembler_new(OWN_MACHINE, file);

	return call_before(disassembler, pc).flow == FLOW_CALL;
}

/* The dynamic loader runs constructors from its entry code, which has no CFI. */
static bool is_in_entry_code(struct disassembler *disassembler, uint64_t entry, uint64_t pc)
{
	if (pc - entry > MAX_ENTRY_CODE_BYTES)
		return false;
	while (entry < pc) {
		const struct stack_effect instruction = stack_effect_at(disassembler, entry);

		/* Entry code sets up the stack pointer by means of its own. */
		if (!instruction.size || instruction.flow == FLOW_JUMP ||
		    instruction.flow == FLOW_RETURN)
			return false;
		entry += instruction.size;
	}
	return entry == pc;
}

/*
 * musl has no CFI, and its exit(main()) and pthread_exit(routine()) have no epilogue to follow.
 * Returns where the outer call ends, if pc is in such a statement and not past the inner; or 0.
 */
static uint64_t end_of_exit(struct elf_file *file, struct disassembler *disassembler, uint64_t pc)
{
	const struct stack_effect before = call_before(disassembler, pc);
	bool has_result = before.flow == FLOW_CALL && !before.target;
	struct elf_function callee;

	for (unsigned i = 0; i < MAX_INSTRUCTIONS_TO_EXIT; i++) {
		const struct stack_effect instruction = stack_effect_at(disassembler, pc);

		pc += instruction.size;
		if (instruction.flow == FLOW_CALL && instruction.target) {
			const bool exits = has_result &&
					   elf_function_at(file, instruction.target, &callee) &&
					   (g_str_equal(callee.name, "exit") ||
					    g_str_has_suffix(callee.name, "pthread_exit"));

			return exits ? pc : 0;
		}
		if (instruction.flow == FLOW_CALL)
			has_result = true;
		else if (instruction.flow != FLOW_NEXT)
			return 0;
	}
	return 0;
}

static bool is_in_exit(struct elf_file *file, struct disassembler *disassembler, uint64_t pc)
{
	for (unsigned distance = 1; distance <= MAX_BYTES_TO_EXIT; distance++)
		if (end_of_exit(file, disassembler, pc - distance) == pc)
			return true;
	return end_of_exit(file, disassembler, pc);
}

/* The x86-64 ABI's way to begin a stack, and Free Pascal's: xor %rbp,%rbp; call; hlt */
static bool begins_frame_chain(const struct elf_file *file, struct disassembler *disassembler,
			       uint64_t pc)
{
	return OWN_MACHINE == EM_X86_64 && has_code(file, pc, "\xf4", 1) &&
	       has_code(file, pc - call_before(disassembler, pc).size - 2, "\x31\xed", 2);
}

bool code_is_outermost(struct elf_file *file, uint64_t pc)
{
	AUTO(disassembler) *disassembler = disassembler_new(OWN_MACHINE, file);

	return is_in_entry_code(disassembler, elf_file_header(file)->e_entry, pc) ||
	       begins_frame_chain(file, disassembler, pc) || is_in_exit(file, disassembler, pc);
}
