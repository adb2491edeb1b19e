/* A table is scanned, until many lookups call for an index, which costs about a hundred scans. */
#include "elf/symbols/symbols.h"

#include "elf/go/table.h"
#include "elf/records.h"
#include "elf/symbols/index.h"
#include "elf/symbols/linear_search.h"
#include "elf/xz.h"

#define SCANS_BEFORE_INDEX 32
/* Reading one name costs as much as copying this many bytes of all the names. */
#define NAME_READ_COST_BYTES 1024

/* In the order of the search. */
enum source {
	SOURCE_DYNSYM,
	SOURCE_SYMTAB,
	SOURCE_DEBUG_FILE,
	SOURCE_MINI_DEBUG_INFO,
	SOURCE_COUNT,
};

struct searched_table {
	struct symbol_table table;
	uint32_t searches;
	uint64_t names_read;
	struct function_index *index;
	char *names;
	GString *name; /* the last that was read, until all are loaded */
};

struct symbol_lookup {
	struct searched_table tables[SOURCE_COUNT];
	/* The last lookup. The name is NULL if it missed. */
	uint64_t address;
	enum source sure_sources;
	struct elf_function function;
};

void symbol_lookup_free(struct symbol_lookup *lookup)
{
	if (!lookup)
		return;
	for (enum source source = 0; source < SOURCE_COUNT; source++) {
		function_index_free(lookup->tables[source].index);
		g_free(lookup->tables[source].names);
		if (lookup->tables[source].name)
			g_string_free(lookup->tables[source].name, TRUE);
	}
	g_free(lookup);
}

static struct symbol_table locate(struct elf_file *file, enum source source)
{
	struct elf_file *holder = source == SOURCE_DEBUG_FILE	     ? file->debug
				  : source == SOURCE_MINI_DEBUG_INFO ? elf_mini_debug_info(file)
								     : file;

	if (!holder)
		return (struct symbol_table){ .file = file };

	struct symbol_table table =
		symbol_table_locate(holder, source == SOURCE_DYNSYM ? SHT_DYNSYM : SHT_SYMTAB);

	if (file->header.e_machine == EM_PPC64 && file->header.e_ident[EI_DATA] == ELFDATA2MSB)
		table.descriptors = file;
	return table;
}

static void search(struct searched_table *searched, uint64_t address, struct match *match)
{
	const struct symbol_table *table = &searched->table;

	/* A scan would take descriptors for code. */
	if (!searched->index && (++searched->searches > SCANS_BEFORE_INDEX || table->descriptors))
		searched->index = function_index_new(table);
	/* In an unsorted table, a sorted search may pick another of two overlapping functions than
	 * the index. That search then stays first, so that the answer does not change. */
	if (table->file->xz && !(searched->index && function_index_was_sorted(searched->index)) &&
	    bisect_packed_table(table, address, match))
		return;
	if (searched->index) {
		function_index_find(searched->index, address, match);
		return;
	}
	if (table->file->xz)
		xz_prepare(table->file->xz, table->offset,
			   symbol_table_offset_of(table, table->count) - table->offset);
	scan_table(table, address, match);
}

static const char *read_name(struct searched_table *searched, uint32_t position)
{
	const struct symbol_table *table = &searched->table;

	if (searched->names_read++ == table->names_size / NAME_READ_COST_BYTES)
		searched->names = symbol_table_load_names(table);
	if (searched->names)
		return position < table->names_size ? searched->names + position : NULL;
	searched->name = searched->name ?: g_string_new(NULL);
	return symbol_table_read_name(table, position, searched->name) ? searched->name->str : NULL;
}

/* Of aliases, people know malloc better than __libc_malloc, and free better than cfree. */
static const char *plainest_name(struct searched_table *searched, const struct match *match)
{
	uint64_t best_cost = UINT64_MAX;
	uint32_t best = match->names[0];

	for (uint32_t i = 0; match->name_count > 1 && i < match->name_count; i++) {
		const char *name = read_name(searched, match->names[i]);
		const uint64_t cost =
			name && *name ? strspn(name, "_") << 32 | strlen(name) : UINT64_MAX;

		if (cost < best_cost) {
			best_cost = cost;
			best = match->names[i];
		}
	}
	return read_name(searched, best);
}

/* Replaces the answer so far if the table has a function further in. */
static void consult(struct searched_table *searched, struct symbol_lookup *lookup)
{
	const struct elf_function *known = &lookup->function;
	struct match match = { 0 };

	search(searched, lookup->address, &match);
	if (match.name_count && (!known->name || lies_further_in(match.start, match.size,
								 known->address, known->size))) {
		const char *name = plainest_name(searched, &match);

		if (name && *name)
			lookup->function = (struct elf_function){ name, match.start, match.size,
								  lookup->address - match.start };
	}
	if (searched->table.file->xz)
		xz_free_decoder(searched->table.file->xz);
}

static void find(struct elf_file *file, struct symbol_lookup *lookup)
{
	lookup->function.name = NULL;
	for (enum source source = 0;
	     source < (lookup->function.name ? lookup->sure_sources : SOURCE_COUNT); source++) {
		struct searched_table *searched = &lookup->tables[source];

		if (!searched->table.file)
			searched->table = locate(file, source);
		if (file->expected_lookups > SCANS_BEFORE_INDEX)
			searched->searches = SCANS_BEFORE_INDEX;
		if (searched->table.count)
			consult(searched, lookup);
	}
}

/* The first `sure_sources` tables are searched even once there is an answer. */
static bool look_up(struct elf_file *file, uint64_t address, enum source sure_sources,
		    struct elf_function *function)
{
	address &= ~thumb_bit(file);
	if (elf_is_data_address(file, address))
		return false;
	if (!file->symbols)
		file->symbols = g_new0(struct symbol_lookup, 1);

	struct symbol_lookup *lookup = file->symbols;

	if (!lookup->function.name || address != lookup->address ||
	    sure_sources != lookup->sure_sources) {
		lookup->address = address;
		lookup->sure_sources = sure_sources;
		find(file, lookup);
	}
	if (lookup->function.name)
		*function = lookup->function;
	return lookup->function.name;
}

bool elf_function_at(struct elf_file *file, uint64_t address, struct elf_function *function)
{
	return look_up(file, address, 0, function);
}

static bool look_up_in_go(struct elf_file *file, uint64_t address, struct elf_function *function)
{
	struct go_table *table = elf_go_table(file);
	struct go_function found;

	if (!table || !go_function_at(table, address, &found))
		return false;
	*function = (struct elf_function){ go_function_name(table, found.name), found.address,
					   found.size, address - found.address };
	return function->name;
}

bool elf_innermost_function_at(struct elf_file *file, uint64_t address,
			       struct elf_function *function)
{
	return look_up(file, address,
		       file->has_unpacked_mini ? SOURCE_COUNT : SOURCE_MINI_DEBUG_INFO, function) ||
	       look_up_in_go(file, address, function);
}

void elf_expect_lookups(struct elf_file *file, uint32_t count)
{
	file->expected_lookups += count;
}

static void visit_table(struct elf_file *file, enum source source,
			void (*visit)(const struct elf_symbol *symbol, void *context),
			void *context)
{
	const struct symbol_table table = locate(file, source);
	g_autofree char *names =
		table.count ? elf_load_at(table.file, table.names_offset, table.names_size) : NULL;
	Elf64_Sym symbols[SYMBOLS_PER_PIECE];

	for (uint32_t first = 0, count;
	     names && (count = symbol_table_read(&table, first, SYMBOLS_PER_PIECE, symbols));
	     first += count) {
		for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
			if (!symbol->st_name || symbol->st_name >= table.names_size)
				continue;

			const struct elf_symbol visited = {
				.name = names + symbol->st_name,
				.address = symbol_address(&table, symbol),
				.size = symbol->st_size,
				.type = ELF64_ST_TYPE(symbol->st_info),
				.is_defined = symbol->st_shndx != SHN_UNDEF,
				.is_dynamic = source == SOURCE_DYNSYM,
			};

			visit(&visited, context);
		}
	}
}

void elf_each_symbol(struct elf_file *file,
		     void (*visit)(const struct elf_symbol *symbol, void *context), void *context)
{
	visit_table(file, SOURCE_DYNSYM, visit, context);
	visit_table(file, SOURCE_SYMTAB, visit, context);
}

void elf_each_stripped_symbol(struct elf_file *file,
			      void (*visit)(const struct elf_symbol *symbol, void *context),
			      void *context)
{
	visit_table(file, SOURCE_DEBUG_FILE, visit, context);
	visit_table(file, SOURCE_MINI_DEBUG_INFO, visit, context);
}
