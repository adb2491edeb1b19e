#include "unwind/cfi.h"

#include "elf/symbols/symbols.h"
#include "unwind/code_patterns.h"
#include "unwind/compile.h"
#include "unwind/frame_table.h"
#include "unwind/go_rule.h"
#include "unwind/paths.h"

#define MAX_PROLOGUE_ROWS 64

struct cfi {
	struct elf_file *file;
	struct frame_table *table; /* NULL if the file is for another machine */
	bool is_go;
};

struct cfi *cfi_open(struct elf_file *file)
{
	const Elf64_Ehdr *header = elf_file_header(file);
	struct cfi *cfi = g_new0(struct cfi, 1);
	Elf64_Shdr section;

	cfi->file = file;
	if (header->e_machine == OWN_MACHINE && header->e_ident[EI_CLASS] == ELFCLASS64 &&
	    header->e_ident[EI_DATA] == ELFDATA2LSB)
		cfi->table = frame_table_open(file);
	cfi->is_go = elf_file_section(file, ".go.buildinfo", &section);
	return cfi;
}

void cfi_close(struct cfi *cfi)
{
	if (!cfi)
		return;
	frame_table_close(cfi->table);
	g_free(cfi);
}

/* For a Go whose table we cannot read: it calls C on another stack, and its CFI does not say so. */
static bool switches_stacks(struct cfi *cfi, uint64_t address)
{
	struct elf_function function;

	return cfi->is_go && elf_function_at(cfi->file, address, &function) &&
	       g_str_has_prefix(function.name, "runtime.asmcgocall");
}

static struct unwind_rule rule_after_call(struct elf_file *file, uint64_t pc)
{
	const struct unwind_rule rule = rule_by_epilogue(file, pc);

	if (rule.kind != RULE_NONE)
		return rule;
	/* Tested last: a library's entry point may be just its first function, which returns. */
	if (code_is_outermost(file, pc))
		return (struct unwind_rule){ .kind = RULE_OUTERMOST };
	return rule_by_prologue(file, pc);
}

static struct unwind_rule rule_without_cfi(struct elf_file *file, uint64_t pc)
{
	const struct unwind_rule rule = code_follows_call(file, pc)
						? rule_after_call(file, pc)
						: rule_by_interrupted_epilogue(file, pc - 1);

	return rule.kind != RULE_NONE ? rule : FRAME_POINTER_RULE;
}

/*
 * In a frame with SVE vectors, GCC places the frame record by the stack pointer, and does not say
 * so again when it moves that pointer further. Only the first row with the record can be trusted.
 */
static struct unwind_rule rule_with_vectors(struct cfi *cfi, struct unwind_rule rule,
					    uint64_t address)
{
	Dwarf_Addr row = frame_table_start_of(cfi->table, address);
	Dwarf_Frame *frame;

	for (int i = 0; i < MAX_PROLOGUE_ROWS && (frame = frame_table_find(cfi->table, row)); i++) {
		if (row_counts_from_sp(frame, row)) {
			const struct unwind_rule first = rule_compile(frame, row);

			rule.return_slot = first.return_slot;
			rule.slots[BASE_FP] = first.slots[BASE_FP];
			return first.kind == RULE_PLAIN ? rule : NO_RULE;
		}
		dwarf_frame_info(frame, NULL, &row, NULL);
	}
	return NO_RULE;
}

struct unwind_rule cfi_rule(struct cfi *cfi, uint64_t address)
{
	const uint64_t pc = address + 1;
	struct unwind_rule of_go;

	if (cfi->table && go_rule(cfi->file, address, &of_go))
		return of_go;
	if (!cfi->table || switches_stacks(cfi, address))
		return NO_RULE;
	if (code_returns_from_signal(cfi->file, pc))
		return (struct unwind_rule){ .kind = RULE_SIGNAL };
	if (frame_table_starts_at(cfi->table, pc) && !code_follows_call(cfi->file, pc))
		return (struct unwind_rule){ .kind = RULE_PLANTED };

	Dwarf_Frame *frame = frame_table_find(cfi->table, address);

	if (!frame)
		return rule_without_cfi(cfi->file, pc);

	const struct unwind_rule rule = rule_compile(frame, address);

	if (OWN_MACHINE == EM_AARCH64 && row_counts_from_sp(frame, address))
		return rule_with_vectors(cfi, rule, address);
	return rule;
}
