#include "bench/symbol_iteration.h"

#include "elf/symbols/symbols.h"

struct error *iteration_open(struct iteration *iteration, const struct symbol_case *symbol_case)
{
	*iteration = (struct iteration){ 0 };
	TRY(elf_file_open(symbol_case->path, &iteration->file));
	if (symbol_case->kind == LOOKUP_UNWIND_RULE)
		iteration->cfi = cfi_open(iteration->file);
	return NULL;
}

void iteration_look_up(struct iteration *iteration, const struct symbol_case *symbol_case)
{
	struct elf_function function;

	for (guint i = 0; i < symbol_case->addresses->len; i++) {
		const uint64_t address = g_array_index(symbol_case->addresses, uint64_t, i);

		if (iteration->cfi)
			iteration->hits += cfi_rule(iteration->cfi, address).kind == RULE_PLAIN;
		else
			iteration->hits += elf_function_at(iteration->file, address, &function);
	}
}

struct error *iteration_close(struct iteration *iteration, const struct symbol_case *symbol_case)
{
	const uint64_t expected =
		symbol_case->expectation == EXPECT_HITS ? symbol_case->addresses->len : 0;

	cfi_close(iteration->cfi);
	elf_file_close(iteration->file);
	if (symbol_case->expectation == EXPECT_ANYTHING || iteration->hits == expected)
		return NULL;
	return error_hint(error_new("%s: %" G_GUINT64_FORMAT
				    " of its addresses were found in %s, not %" G_GUINT64_FORMAT,
				    symbol_case->name, iteration->hits, symbol_case->file,
				    expected),
			  "the case was made for another version of that file");
}
