#include "elf/symbols/table.h"

#include "base/units.h"
#include "elf/linkage.h"
#include "elf/records.h"

#define MAX_SYMBOLS (1 << 24)
#define MAX_NAME_BYTES (256 * KIB)
#define MAX_HASH_CHAIN 65536

static struct symbol_table locate_by_sections(struct elf_file *file, uint32_t type)
{
	const size_t entry_size = elf_record_size(file, ELF_T_SYM);
	size_t count;
	const Elf64_Shdr *sections = elf_sections(file, &count);

	for (size_t i = 0; i < count; i++) {
		const Elf64_Shdr *symbols = &sections[i];

		if (symbols->sh_type != type || symbols->sh_entsize != entry_size ||
		    symbols->sh_link >= count || sections[symbols->sh_link].sh_type != SHT_STRTAB)
			continue;
		return (struct symbol_table){
			.offset = symbols->sh_offset,
			.count = MIN(symbols->sh_size / entry_size, UINT32_MAX),
			.names_offset = sections[symbols->sh_link].sh_offset,
			.names_size = sections[symbols->sh_link].sh_size,
		};
	}
	return (struct symbol_table){ 0 };
}

/* The table's size is written nowhere: it ends with the chain of the last bucket. */
static uint32_t count_by_gnu_hash(const struct elf_file *file, uint64_t offset)
{
	struct {
		uint32_t bucket_count, first_hashed, bloom_words, bloom_shift;
	} header;
	uint32_t last = 0, hash;

	if (!elf_read_records(file, ELF_T_WORD, offset, sizeof(header) / sizeof(uint32_t), &header))
		return 0;
	offset += sizeof(header) + (uint64_t)header.bloom_words * (elf_is_64_bit(file) ? 8 : 4);

	g_autofree uint32_t *buckets =
		elf_load_records(file, ELF_T_WORD, offset, header.bucket_count);

	for (uint32_t i = 0; buckets && i < header.bucket_count; i++)
		last = MAX(last, buckets[i]);
	if (last < header.first_hashed)
		return header.first_hashed;
	offset += ((uint64_t)header.bucket_count + last - header.first_hashed) * sizeof(hash);
	for (uint32_t i = 0; i < MAX_HASH_CHAIN; i++) {
		if (!elf_read_records(file, ELF_T_WORD, offset + i * sizeof(hash), 1, &hash))
			break;
		if (hash & 1)
			return last + i + 1;
	}
	return 0;
}

/* Where in the file a dynamic entry points, or 0. */
static uint64_t offset_in(const struct elf_file *file, int64_t tag)
{
	uint64_t address, offset;

	if (!elf_dynamic_entry(file, tag, &address) || !elf_file_offset_of(file, address, &offset))
		return 0;
	return offset - file->start;
}

static struct symbol_table locate_by_segments(const struct elf_file *file)
{
	struct symbol_table table = { .offset = offset_in(file, DT_SYMTAB),
				      .names_offset = offset_in(file, DT_STRTAB) };
	const uint64_t hash = offset_in(file, DT_HASH), gnu_hash = offset_in(file, DT_GNU_HASH);

	if (!table.offset || !table.names_offset ||
	    !elf_dynamic_entry(file, DT_STRSZ, &table.names_size))
		return table;
	if (hash)
		elf_read_records(file, ELF_T_WORD, hash + sizeof(uint32_t), 1, &table.count);
	if (gnu_hash && !table.count)
		table.count = count_by_gnu_hash(file, gnu_hash);
	/* With nothing exported, GNU ld's table does not count the imports. The names follow. */
	if (table.count == 1 && table.names_offset > table.offset)
		table.count =
			(table.names_offset - table.offset) / elf_record_size(file, ELF_T_SYM);
	return table;
}

struct symbol_table symbol_table_locate(struct elf_file *file, uint32_t type)
{
	struct symbol_table table = locate_by_sections(file, type);

	if (!table.count && type == SHT_DYNSYM)
		table = locate_by_segments(file);
	table.file = file;
	if (table.count > MAX_SYMBOLS ||
	    !elf_holds_range(file, table.offset, table.count * elf_record_size(file, ELF_T_SYM)) ||
	    !elf_holds_range(file, table.names_offset, table.names_size))
		table.count = 0;
	return table;
}

uint64_t symbol_table_offset_of(const struct symbol_table *table, uint32_t index)
{
	return table->offset + index * elf_record_size(table->file, ELF_T_SYM);
}

static void follow_descriptor(const struct elf_file *file, Elf64_Sym *symbol)
{
	uint64_t code;

	if (symbol_is_code(symbol) && elf_is_data_address(file, symbol->st_value) &&
	    elf_file_read_all(file, symbol->st_value, &code, sizeof(code)))
		symbol->st_value = GUINT64_FROM_BE(code);
}

uint32_t symbol_table_read(const struct symbol_table *table, uint32_t first, uint32_t capacity,
			   Elf64_Sym *symbols)
{
	if (first >= table->count)
		return 0;

	const uint32_t count = MIN(capacity, table->count - first);
	const uint64_t offset = symbol_table_offset_of(table, first);

	if (!elf_read_records(table->file, ELF_T_SYM, offset, count, symbols))
		return 0;
	for (uint32_t i = 0; table->descriptors && i < count; i++)
		follow_descriptor(table->descriptors, &symbols[i]);
	return count;
}

bool symbol_table_read_name(const struct symbol_table *table, uint32_t position, GString *name)
{
	char piece[256];
	/* A plain file costs a system call per read, and xz costs decoding per byte. */
	const size_t step = table->file->xz ? 32 : sizeof(piece);

	g_string_truncate(name, 0);
	for (uint64_t at = position; at < table->names_size && name->len < MAX_NAME_BYTES;) {
		const size_t size = MIN(step, table->names_size - at);

		if (!elf_read_at(table->file, table->names_offset + at, piece, size))
			return false;

		const size_t length = strnlen(piece, size);

		g_string_append_len(name, piece, length);
		if (length < size)
			return true;
		at += size;
	}
	return false;
}

char *symbol_table_load_names(const struct symbol_table *table)
{
	const uint64_t size = table->names_size, window = MAX_NAME_BYTES / 2;
	g_autofree char *names = elf_load_at(table->file, table->names_offset, size);

	if (!names || !size || names[size - 1])
		return NULL;
	for (uint64_t at = 0; at < size; at += window) {
		if (!memchr(names + at, '\0', MIN(window, size - at)))
			return NULL;
	}
	return g_steal_pointer(&names);
}
