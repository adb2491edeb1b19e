#include "agent/preload/symbols.h"

#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#ifdef __aarch64__
#include <sys/ifunc.h>
#endif

#define HIDDEN_VERSION 0x8000

struct gnu_hash {
	uint32_t bucket_count;
	uint32_t first_symbol;
	const uint32_t *buckets;
	const uint32_t *chains; /* indexed by symbol */
};

struct dynamic_tables dynamic_tables(uintptr_t bias, const Elf64_Dyn *dynamic)
{
	struct dynamic_tables tables = { 0 };

	for (; dynamic->d_tag != DT_NULL; dynamic++) {
		const uintptr_t value = dynamic->d_un.d_val;
		/* The loader has added the bias, unless the section is read-only. */
		void *address = (void *)(value < bias ? value + bias : value);

		if (dynamic->d_tag == DT_SYMTAB)
			tables.symbols = address;
		else if (dynamic->d_tag == DT_STRTAB)
			tables.names = address;
		else if (dynamic->d_tag == DT_VERSYM)
			tables.versions = address;
		else if (dynamic->d_tag == DT_GNU_HASH)
			tables.gnu_hash = address;
		else if (dynamic->d_tag == DT_HASH)
			tables.old_hash = address;
		else if (dynamic->d_tag == DT_RELA || dynamic->d_tag == DT_JMPREL)
			tables.relocations[dynamic->d_tag == DT_JMPREL].entries = address;
		else if (dynamic->d_tag == DT_RELASZ || dynamic->d_tag == DT_PLTRELSZ)
			tables.relocations[dynamic->d_tag == DT_PLTRELSZ].count =
				value / sizeof(Elf64_Rela);
	}
	return tables;
}

static struct gnu_hash gnu_hash(const uint32_t *words)
{
	const uint32_t *buckets = words + 4 + 2 * (size_t)words[2];

	return (struct gnu_hash){ words[0], words[1], buckets, buckets + words[0] - words[1] };
}

size_t symbol_count(const struct dynamic_tables *tables)
{
	if (!tables->gnu_hash)
		return tables->old_hash ? tables->old_hash[1] : 0;

	const struct gnu_hash table = gnu_hash(tables->gnu_hash);
	uint32_t last = 0;

	for (uint32_t i = 0; i < table.bucket_count; i++)
		if (table.buckets[i] > last)
			last = table.buckets[i];
	if (!last)
		return table.first_symbol;
	while (!(table.chains[last] & 1))
		last++;
	return last + 1;
}

static bool defines(const struct dynamic_tables *tables, size_t index, const char *name)
{
	const Elf64_Sym *symbol = &tables->symbols[index];

	return symbol->st_shndx != SHN_UNDEF &&
	       !(tables->versions && tables->versions[index] & HIDDEN_VERSION) &&
	       strcmp(tables->names + symbol->st_name, name) == 0;
}

static const Elf64_Sym *find_definition(const struct dynamic_tables *tables, const char *name)
{
	if (!tables->symbols || !tables->names)
		return NULL;
	if (!tables->gnu_hash) {
		for (size_t i = symbol_count(tables); i--;)
			if (defines(tables, i, name))
				return &tables->symbols[i];
		return NULL;
	}

	const struct gnu_hash table = gnu_hash(tables->gnu_hash);
	uint32_t hash = 5381;

	for (const char *letter = name; *letter; letter++)
		hash = hash * 33 + (uint8_t)*letter;
	for (uint32_t i = table.buckets[hash % table.bucket_count]; i; i++) {
		if (defines(tables, i, name))
			return &tables->symbols[i];
		if (table.chains[i] & 1)
			break;
	}
	return NULL;
}

void *resolve_ifunc(void *resolver)
{
#ifdef __aarch64__
	const __ifunc_arg_t features = { ._size = sizeof(features),
					 ._hwcap = LIBC(getauxval)(AT_HWCAP),
					 ._hwcap2 = LIBC(getauxval)(AT_HWCAP2) };

	return ((void *(*)(uint64_t, const __ifunc_arg_t *))resolver)(
		features._hwcap | _IFUNC_ARG_HWCAP, &features);
#else
	return ((void *(*)(void))resolver)();
#endif
}

static void *function_in(const struct link_map *object, const char *name)
{
	const struct dynamic_tables tables = dynamic_tables(object->l_addr, object->l_ld);
	const Elf64_Sym *symbol = find_definition(&tables, name);

	if (!symbol)
		return NULL;

	void *address = (void *)(object->l_addr + symbol->st_value);

	return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? resolve_ifunc(address) : address;
}

static void *first_function(const struct link_map *object, const struct link_map *end,
			    const char *name)
{
	void *function = NULL;

	for (; object != end && !function; object = object->l_next)
		function = function_in(object, name);
	return function;
}

struct link_map *own_link_map(void)
{
	struct link_map *object = _r_debug.r_map;

	while (object->l_ld != _DYNAMIC)
		object = object->l_next;
	return object;
}

void *symbol_next(const char *name)
{
	return first_function(own_link_map()->l_next, NULL, name);
}

void *symbol_before(const char *name)
{
	return first_function(_r_debug.r_map, own_link_map(), name);
}

void *symbol_of_libc(const char *name)
{
	const struct link_map *object = _r_debug.r_map;

	while (object && !function_in(object, "gnu_get_libc_version"))
		object = object->l_next;
	/* Before glibc 2.34, parts of glibc are in libraries that may not be there. */
	return object ? function_in(object, name) : NULL;
}
