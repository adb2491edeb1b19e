#include "elf/dwarf/function_name.h"

#include <dwarf.h>

#include "base/units.h"
#include "elf/symbols/symbols.h"

#define MAX_LINKS 16
#define MAX_QUALIFIERS 32
#define MAX_PART_BYTES (256 * KIB)

/* The attributes of an entry, merged with those of the declarations that it refers to. */
struct declaration {
	Dwarf_Die die; /* the last entry, which lies where the source declares it */
	const char *name;
	const char *linkage_name;
};

/* Keeps the text of an earlier entry. False if the attribute exists but cannot be read. */
static bool read_text(Dwarf_Die *die, unsigned name, const char **text)
{
	Dwarf_Attribute attribute;

	if (*text || !dwarf_attr(die, name, &attribute))
		return true;
	*text = dwarf_formstring(&attribute);
	return *text && strnlen(*text, MAX_PART_BYTES) < MAX_PART_BYTES;
}

static bool read_declaration(Dwarf_Die *entry, struct declaration *out)
{
	Dwarf_Die *die = &out->die;
	Dwarf_Attribute link;

	*out = (struct declaration){ .die = *entry };
	for (unsigned i = 0; i < MAX_LINKS; i++) {
		if (!read_text(die, DW_AT_linkage_name, &out->linkage_name) ||
		    !read_text(die, DW_AT_MIPS_linkage_name, &out->linkage_name) ||
		    !read_text(die, DW_AT_name, &out->name))
			return false;
		if (out->linkage_name || (!dwarf_attr(die, DW_AT_abstract_origin, &link) &&
					  !dwarf_attr(die, DW_AT_specification, &link)))
			return true;
		if (!dwarf_formref_die(&link, die))
			return false;
	}
	return false;
}

/* -1 in the units that dwz makes. */
static int language_of(Dwarf_Die *die)
{
	Dwarf_Die unit;

	return dwarf_srclang(dwarf_diecu(die, &unit, NULL, NULL));
}

static bool is_cxx(int language)
{
	/* elfutils has no names yet for C++17 and C++20. */
	return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_03 ||
	       language == DW_LANG_C_plus_plus_11 || language == DW_LANG_C_plus_plus_14 ||
	       language == 0x2a || language == 0x2b;
}

/* Spelt as the demangler would spell the name, as far as DWARF allows. */
static const char *own_name(struct declaration *scope, const char *member)
{
	if (scope->name)
		return scope->name;
	if (dwarf_tag(&scope->die) == DW_TAG_namespace)
		return "(anonymous namespace)";
	return g_str_has_prefix(member, "operator()") || g_str_has_suffix(member, "<lambda>")
		       ? "{lambda}"
		       : "{unnamed type}";
}

static void qualify(GString *name, struct declaration scope, struct die_parents *parents)
{
	Dwarf_Die parent;

	for (unsigned i = 0; i < MAX_QUALIFIERS && die_parent(parents, &scope.die, &parent); i++) {
		const int tag = dwarf_tag(&parent);

		if (!read_declaration(&parent, &scope))
			return;
		if (tag == DW_TAG_lexical_block) {
			scope.die = parent;
			continue;
		}

		g_autofree char *whole = tag == DW_TAG_subprogram && scope.linkage_name
						 ? elf_demangle(scope.linkage_name)
						 : NULL;
		const char *qualifier = whole ?: own_name(&scope, name->str);

		g_string_prepend(g_string_prepend(name, "::"), qualifier);
		if (whole)
			return;
	}
}

bool function_name_read(GString *name, Dwarf_Die *function, struct die_parents *parents)
{
	struct declaration declaration;

	g_string_truncate(name, 0);
	if (!read_declaration(function, &declaration) ||
	    dwarf_tag(&declaration.die) != DW_TAG_subprogram)
		return false;
	g_string_append(name, declaration.linkage_name ?: declaration.name ?: "");
	if (declaration.linkage_name || !name->len)
		return true;

	const int language = language_of(&declaration.die);

	if (is_cxx(language < 0 ? language_of(function) : language))
		qualify(name, declaration, parents);
	return true;
}
