/*
 * An object points past the first two words of its vtable: the object's offset within the complete
 * object, and the address of its std::type_info. That is itself an object, whose second word points
 * to the mangled name.
 */
#include "memory/scan/vtables.h"

#include <fnmatch.h>

#include "elf/symbols/symbols.h"
#include "memory/block_set.h"

#define MAX_NAME_BYTES 4096

struct vtable_reader {
	const struct scan_modules *modules;
	struct process_memory *memory;
};

/* A page that the loader had nothing to relocate in may not be resident, and is as in the file. */
static bool read_word(const struct vtable_reader *reader, uint64_t address, uint64_t *word)
{
	const struct scan_module *module = scan_module_at(reader->modules, address);

	if (!module || address % WORD_BYTES)
		return false;

	const Elf64_Phdr *segment = scan_module_segment(module, address);
	const bool is_constant = segment && !(segment->p_flags & PF_W);

	return (!is_constant &&
		process_memory_read(reader->memory, address, word, sizeof(*word))) ||
	       elf_file_read_all(module->elf, address - module->bias, word, sizeof(*word));
}

/* The mangled name of the type that a vtable belongs to. */
static bool read_type_name(const struct vtable_reader *reader, uint64_t vtable, uint64_t *type_info,
			   char *name, size_t size)
{
	uint64_t address;

	if (!read_word(reader, vtable - WORD_BYTES, type_info) ||
	    !read_word(reader, *type_info + WORD_BYTES, &address))
		return false;

	const struct scan_module *module = scan_module_at(reader->modules, address);

	return module &&
	       memchr(name, '\0', elf_file_read(module->elf, address - module->bias, name, size));
}

static bool is_class_type_info(const struct vtable_reader *reader, uint64_t type_info)
{
	static const char *const own_classes[] = { "N10__cxxabiv117__class_type_infoE",
						   "N10__cxxabiv120__si_class_type_infoE",
						   "N10__cxxabiv121__vmi_class_type_infoE", NULL };
	uint64_t vtable, own_type_info;
	char name[64];

	return read_word(reader, type_info, &vtable) &&
	       read_type_name(reader, vtable, &own_type_info, name, sizeof(name)) &&
	       g_strv_contains(own_classes, name);
}

static char *demangle_type(const char *mangled)
{
	static const char prefix[] = "vtable for ";
	g_autofree char *symbol = g_strconcat("_ZTV", mangled, NULL);
	g_autofree char *text = elf_demangle(symbol);

	return g_strdup(g_str_has_prefix(text, prefix) ? text + strlen(prefix) : mangled);
}

char *shared_object_class(const char *class_name)
{
	const char *start = strchr(class_name, '<');
	int depth = 0;
	g_autofree char *template = start ? g_strndup(class_name, start - class_name) : NULL;

	if (!start || (!g_str_equal(template, "std::_Sp_counted_ptr_inplace") &&
		       fnmatch("std::*::__shared_ptr_emplace", template, 0) != 0))
		return NULL;
	for (const char *at = ++start; *at; at++) {
		if (*at == ',' && !depth) {
			g_autofree char *inner = g_strndup(start, at - start);

			return g_strndup(inner, strlen(inner) - (g_str_has_suffix(inner, " const")
									 ? strlen(" const")
									 : 0));
		}
		depth += (*at == '<' || *at == '(') - (*at == '>' || *at == ')');
	}
	return NULL;
}

char *vtable_class_name(struct scan_module *module, struct process_memory *memory, uint64_t address)
{
	const struct vtable_reader reader = { module->all, memory };
	uint64_t offset_to_top, type_info;
	char name[MAX_NAME_BYTES];

	/* With several base classes, only the first one's vtable starts an object. */
	if (!read_word(&reader, address - 2 * WORD_BYTES, &offset_to_top) || offset_to_top)
		return NULL;
	/* GCC puts a star before the name of a class that is local to its file. */
	if (read_type_name(&reader, address, &type_info, name, sizeof(name)) &&
	    is_class_type_info(&reader, type_info))
		return demangle_type(name + (name[0] == '*'));

	const struct data_symbol *symbol = scan_module_symbol(module, address - 2 * WORD_BYTES);
	const char *mangled = symbol ? elf_skip_linker_prefix(symbol->name) : "";

	return g_str_has_prefix(mangled, "_ZTV") ? demangle_type(mangled + strlen("_ZTV")) : NULL;
}
