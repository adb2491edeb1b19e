#include "elf/symbols/linear_search.h"

#include "elf/records.h"
#include "elf/xz.h"

/* A smaller piece for xz, where every byte must be decoded. */
#define SYMBOLS_PER_PROBE 4
#define SYMBOLS_PER_STEP 16

static void offer_symbol(const struct symbol_table *table, const Elf64_Sym *symbol,
			 uint64_t address, struct match *match)
{
	if (symbol_is_function(symbol))
		match_offer(match, address,
			    &(struct function_entry){ symbol_address(table, symbol),
						      symbol->st_size, symbol->st_name });
}

/* These two loops are where a lookup spends its time. The test allows for a Thumb bit. */
static void scan_narrow(const struct symbol_table *table, const Elf32_Sym *symbols, uint32_t count,
			uint64_t address, struct match *match)
{
	const uint32_t key = address | 1;

#pragma GCC unroll 8
	for (uint32_t i = 0; i < count; i++) {
		if (G_UNLIKELY(key - symbols[i].st_value <= symbols[i].st_size)) {
			const Elf64_Sym symbol = elf_widen_symbol(&symbols[i]);

			offer_symbol(table, &symbol, address, match);
		}
	}
}

static void scan_wide(const struct symbol_table *table, const Elf64_Sym *symbols, uint32_t count,
		      uint64_t address, struct match *match)
{
	const uint64_t key = address | 1;

#pragma GCC unroll 8
	for (uint32_t i = 0; i < count; i++) {
		if (G_UNLIKELY(key - symbols[i].st_value <= symbols[i].st_size))
			offer_symbol(table, &symbols[i], address, match);
	}
}

void scan_table(const struct symbol_table *table, uint64_t address, struct match *match)
{
	union {
		Elf32_Sym narrow[SYMBOLS_PER_PIECE];
		Elf64_Sym wide[SYMBOLS_PER_PIECE];
	} piece;

	for (uint32_t first = 0; first < table->count; first += SYMBOLS_PER_PIECE) {
		const uint32_t count = MIN(SYMBOLS_PER_PIECE, table->count - first);

		if (!elf_read_raw_records(table->file, ELF_T_SYM,
					  symbol_table_offset_of(table, first), count, &piece))
			return;
		if (elf_is_64_bit(table->file))
			scan_wide(table, piece.wide, count, address, match);
		else
			scan_narrow(table, piece.narrow, count, address, match);
	}
}

static uint32_t first_symbol_of_block(const struct symbol_table *table, size_t block)
{
	const uint64_t start = MAX(xz_block_start(table->file->xz, block), table->offset);
	const size_t entry_size = elf_record_size(table->file, ELF_T_SYM);

	return (start - table->offset + entry_size - 1) / entry_size;
}

static bool starts_below(const struct symbol_table *table, uint32_t first, uint64_t address)
{
	Elf64_Sym symbols[SYMBOLS_PER_PROBE];
	const uint32_t count = symbol_table_read(table, first, SYMBOLS_PER_PROBE, symbols);

	for (uint32_t i = 0; i < count; i++) {
		if (symbol_is_function(&symbols[i]))
			return symbol_address(table, &symbols[i]) < address;
	}
	return false;
}

/* Reads on from `first` until the functions start past the address. False if out of order. */
static bool scan_sorted_run(const struct symbol_table *table, uint32_t first, uint64_t address,
			    struct match *match)
{
	Elf64_Sym symbols[SYMBOLS_PER_STEP];
	uint64_t previous = 0;

	for (uint32_t count; (count = symbol_table_read(table, first, SYMBOLS_PER_STEP, symbols));
	     first += count) {
		for (uint32_t i = 0; i < count; i++) {
			if (!symbol_is_function(&symbols[i]))
				continue;

			const uint64_t start = symbol_address(table, &symbols[i]);

			if (start < previous || start > address)
				return start > address;
			offer_symbol(table, &symbols[i], address, match);
			previous = start;
		}
	}
	return true;
}

bool bisect_packed_table(const struct symbol_table *table, uint64_t address, struct match *match)
{
	struct xz_reader *xz = table->file->xz;
	size_t low = xz_block_at(xz, table->offset);
	size_t high = xz_block_at(xz, symbol_table_offset_of(table, table->count - 1));

	if (low == high)
		return false;
	while (low < high) {
		const size_t middle = high - (high - low) / 2;

		if (starts_below(table, first_symbol_of_block(table, middle), address))
			low = middle;
		else
			high = middle - 1;
	}

	const uint32_t first = first_symbol_of_block(table, low);

	/* A match on the block's first function may have aliases in the block before. */
	if (scan_sorted_run(table, first, address, match) && match->name_count &&
	    (first == 0 || starts_below(table, first, match->start)))
		return true;
	match->name_count = 0;
	xz_finish_block(xz);
	return false;
}
