#include "elf/dwarf/data.h"

#include <dwarf.h>

#include "elf/dwarf/dies.h"

#define MAX_NAME_BYTES 8192
/* Of members within members, and of base classes. */
#define MAX_NESTING 32

struct data_index {
	GHashTable *variables; /* from an address to a Dwarf_Die */
	GHashTable *classes;   /* from a qualified name to the Dwarf_Die of its definition */
};

struct indexer {
	struct data_index *index;
	GString *name;
	size_t scope_lengths[MAX_DIE_DEPTH + 1]; /* of the name's qualifiers, by depth */
};

static bool is_class(int tag)
{
	return tag == DW_TAG_class_type || tag == DW_TAG_structure_type;
}

static void add_variable(struct data_index *index, Dwarf_Die *die)
{
	Dwarf_Attribute attribute, indexed;
	Dwarf_Op *operation;
	size_t count;

	if (!dwarf_attr(die, DW_AT_location, &attribute) ||
	    dwarf_getlocation(&attribute, &operation, &count) || count != 1)
		return;

	Dwarf_Addr address = operation->number;

	if (operation->atom == DW_OP_addr ||
	    (operation->atom == DW_OP_addrx &&
	     !dwarf_getlocation_attr(&attribute, operation, &indexed) &&
	     !dwarf_formaddr(&indexed, &address)))
		g_hash_table_insert(index->variables, GSIZE_TO_POINTER(address),
				    g_memdup2(die, sizeof(*die)));
}

/* Compilers and the demangler spell a template's arguments in different ways. */
static char *class_key(const char *name)
{
	static const char *const respellings[][2] = {
		{ "long long unsigned int", "unsigned long long" },
		{ "long unsigned int", "unsigned long" },
		{ "short unsigned int", "unsigned short" },
		{ "long int", "long" },
		{ "short int", "short" },
		{ " const", "" },
		{ "const ", "" },
		{ " ", "" },
	};
	GString *key = g_string_new(name);

	for (size_t i = 0; i < G_N_ELEMENTS(respellings) && strchr(name, '<'); i++)
		g_string_replace(key, respellings[i][0], respellings[i][1], 0);
	return g_string_free(key, false);
}

static Dwarf_Die *find_class(const struct data_index *index, const char *name)
{
	g_autofree char *key = class_key(name);

	return g_hash_table_lookup(index->classes, key);
}

/* Functions are entered for their static variables. Their classes have no name to be found by. */
static bool index_entry(Dwarf_Die *die, unsigned depth, void *context)
{
	struct indexer *indexer = context;
	const int tag = dwarf_tag(die);

	if (tag == DW_TAG_variable)
		add_variable(indexer->index, die);
	if (!is_class(tag) && tag != DW_TAG_namespace && tag != DW_TAG_subprogram &&
	    tag != DW_TAG_lexical_block)
		return false;

	const char *own = is_class(tag)		    ? dwarf_diename(die)
			  : tag == DW_TAG_namespace ? dwarf_diename(die) ?: "(anonymous namespace)"
						    : NULL;
	GString *name = g_string_truncate(indexer->name, indexer->scope_lengths[depth]);

	if (dwarf_hasattr(die, DW_AT_declaration) || name->len > MAX_NAME_BYTES)
		return false;
	g_string_append_len(name, own ?: "?", own ? strnlen(own, MAX_NAME_BYTES) : 1);
	if (is_class(tag) && !find_class(indexer->index, name->str))
		g_hash_table_insert(indexer->index->classes, class_key(name->str),
				    g_memdup2(die, sizeof(*die)));
	indexer->scope_lengths[depth + 1] = g_string_append(name, "::")->len;
	return true;
}

static void index_units(struct data_index *index, Dwarf *dwarf)
{
	g_autoptr(GString) name = g_string_new(NULL);
	struct indexer indexer = { .index = index, .name = name };
	Dwarf_CU *unit = NULL;
	Dwarf_Die root;

	while (dwarf && !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &root, NULL) && root.addr)
		die_walk(&root, index_entry, &indexer);
}

struct data_index *data_index_new(struct elf_file *file)
{
	struct data_index *index = g_new(struct data_index, 1);

	index->variables = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	index->classes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	index_units(index, source_lookup_dwarf(file));
	return index;
}

void data_index_free(struct data_index *index)
{
	if (!index)
		return;
	g_hash_table_unref(index->variables);
	g_hash_table_unref(index->classes);
	g_free(index);
}

/* Not dwarf_decl_file(), which rejects DWARF 5's file 0 in some releases of elfutils. */
struct source_frame data_index_variable(const struct data_index *index, uint64_t address)
{
	Dwarf_Die *die = g_hash_table_lookup(index->variables, GSIZE_TO_POINTER(address));
	Dwarf_Attribute attribute;
	Dwarf_Files *files;
	Dwarf_Word file;
	Dwarf_Die unit;
	int line;

	if (!die || dwarf_decl_line(die, &line) ||
	    dwarf_formudata(dwarf_attr_integrate(die, DW_AT_decl_file, &attribute), &file) ||
	    !dwarf_cu_die(attribute.cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL) ||
	    dwarf_getsrcfiles(&unit, &files, NULL))
		return (struct source_frame){ 0 };

	const char *path = dwarf_filesrc(files, file, NULL, NULL);

	return (struct source_frame){ .file = path, .line = path ? line : 0 };
}

struct member_search {
	const struct data_index *index;
	uint64_t offset; /* within the class that is being searched */
	bool is_found;
	Dwarf_Die member, type;
	uint64_t start;
};

static bool type_of(const struct data_index *index, Dwarf_Die *member, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	if (!dwarf_formref_die(dwarf_attr_integrate(member, DW_AT_type, &attribute), type) ||
	    dwarf_peel_type(type, type))
		return false;

	/* A class with virtual functions may be defined in another unit. */
	const char *name = dwarf_hasattr(type, DW_AT_declaration) ? dwarf_diename(type) : NULL;
	const Dwarf_Die *definition = name ? find_class(index, name) : NULL;

	*type = definition ? *definition : *type;
	return true;
}

/* Of several members that cover the offset the last one is right: it lies in a base's padding. */
static bool consider_member(Dwarf_Die *die, unsigned depth G_GNUC_UNUSED, void *context)
{
	struct member_search *search = context;
	const int tag = dwarf_tag(die);
	Dwarf_Attribute attribute;
	Dwarf_Word start, size;
	Dwarf_Die type;

	if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
	    dwarf_formudata(dwarf_attr(die, DW_AT_data_member_location, &attribute), &start) ||
	    !type_of(search->index, die, &type) || dwarf_aggregate_size(&type, &size) ||
	    size < sizeof(uint64_t) || search->offset < start || search->offset - start >= size)
		return false;
	*search = (struct member_search){ search->index, search->offset, true, *die, type, start };
	return false;
}

/* Names such as _M_impl and __begin_ are the inner parts of the standard library. */
static bool is_reserved(const char *name)
{
	return name && name[0] == '_' && (name[1] == '_' || g_ascii_isupper(name[1]));
}

static char *member_path(const struct data_index *index, const Dwarf_Die *class, uint64_t offset,
			 bool has_name_already)
{
	struct member_search search = { index, offset, .type = class ? *class : (Dwarf_Die){ 0 } };
	GString *path = g_string_new(NULL);

	for (int i = 0; class && i < MAX_NESTING && is_class(dwarf_tag(&search.type)); i++) {
		Dwarf_Die type = search.type;

		search.is_found = false;
		die_walk(&type, consider_member, &search);

		const char *name = search.is_found ? dwarf_diename(&search.member) : NULL;

		if (!search.is_found || ((has_name_already || path->len) && is_reserved(name)))
			break;
		if (name)
			g_string_append_printf(path, ".%.*s", MAX_NAME_BYTES, name);
		search.offset -= search.start;
	}
	return g_string_free(path, !path->len);
}

char *data_index_member(const struct data_index *index, const char *class_name, uint64_t offset)
{
	return member_path(index, find_class(index, class_name), offset, false);
}

uint64_t data_index_class_bytes(const struct data_index *index, const char *class_name)
{
	Dwarf_Die *class = find_class(index, class_name);

	return class ? MAX(dwarf_bytesize(class), 0) : 0;
}

char *data_index_variable_member(const struct data_index *index, uint64_t address, uint64_t offset)
{
	Dwarf_Die *variable = g_hash_table_lookup(index->variables, GSIZE_TO_POINTER(address));
	Dwarf_Die type;

	return variable && type_of(index, variable, &type) ? member_path(index, &type, offset, true)
							   : NULL;
}
