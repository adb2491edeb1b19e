#include "memory/scan/modules.h"

#include "base/text.h"
#include "elf/dwarf/debug_files.h"
#include "elf/symbols/symbols.h"
#include "naming/packages.h"
#include "profile/notices.h"
#include "target/object.h"

struct scan_modules {
	GArray *list; /* struct scan_module, by address */
	struct process_files *files;
	const char *const *symbol_folders;
	GStringChunk *symbol_names;
};

static struct address_range extent_of(const struct elf_file *elf, uint64_t bias)
{
	struct address_range extent = { UINT64_MAX, 0 };
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(elf, &count);

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		extent.start = MIN(extent.start, bias + segment->p_vaddr);
		extent.end = MAX(extent.end, bias + segment->p_vaddr + segment->p_memsz);
	}
	return extent;
}

static void add_module(struct scan_modules *modules, struct code_mapping code)
{
	if (!code.object || !code.object->elf)
		return;

	const GArray *list = modules->list;
	const struct scan_module module = { extent_of(code.object->elf, code.bias), code.bias,
					    code.object->path, code.object->elf, .all = modules };
	const uint64_t last_end =
		list->len ? g_array_index(list, struct scan_module, list->len - 1).range.end : 0;

	/* A file may have several mappings of code. */
	if (module.range.start >= last_end && module.range.start < module.range.end)
		g_array_append_val(modules->list, module);
}

static void clear_module(void *element)
{
	struct scan_module *module = element;

	g_clear_pointer(&module->symbols, g_array_unref);
	data_index_free(module->data);
	g_clear_pointer(&module->cfi, cfi_close);
}

struct scan_modules *scan_modules_new(struct process_memory *memory,
				      const char *const *symbol_folders)
{
	struct scan_modules *modules = g_new0(struct scan_modules, 1);

	modules->list = g_array_new(false, false, sizeof(struct scan_module));
	g_array_set_clear_func(modules->list, clear_module);
	modules->files = g_rc_box_acquire(process_memory_files(memory));
	modules->symbol_folders = symbol_folders;
	modules->symbol_names = g_string_chunk_new(16384);
	FOR_EACH(const struct code_mapping, mapping, modules->files->code)
		add_module(modules, *mapping);
	return modules;
}

void scan_modules_free(struct scan_modules *modules)
{
	g_array_unref(modules->list);
	process_files_release(modules->files);
	g_string_chunk_free(modules->symbol_names);
	g_free(modules);
}

static int locate_module(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct address_range *range = &((const struct scan_module *)element)->range;

	return (address >= range->end) - (address < range->start);
}

struct scan_module *scan_module_at(const struct scan_modules *modules, uint64_t address)
{
	return modules->list->len ? bsearch(&address, modules->list->data, modules->list->len,
					    sizeof(struct scan_module), locate_module)
				  : NULL;
}

static void notice_missing_files(const struct process_files *files, struct profile *profile)
{
	g_autoptr(GArray) missing = g_array_new(false, false, sizeof(struct module));
	const struct object *last = NULL;

	FOR_EACH(const struct code_mapping, code, files->code) {
		if (!code->object || code->object->elf || code->object == last)
			continue;
		last = code->object;
		g_array_append_vals(missing, &(struct module){ .path = last->path }, 1);
	}

	g_autofree char *list = notice_list_modules(&(struct stacks){ .modules = missing }, NULL);

	if (list)
		notice_add(profile, NOTICE_FILES_NOT_FOUND, list, 0);
}

GArray *scan_modules_unnamed(const struct scan_modules *modules)
{
	GArray *unnamed = g_array_new(false, false, sizeof(struct module));

	FOR_EACH(const struct scan_module, module, modules->list) {
		const struct module file = { module->path, elf_file_build_id(module->elf), NULL };

		if (module->has_unnamed_root)
			g_array_append_val(unnamed, file);
	}
	return unnamed;
}

void scan_modules_add_notices(const struct scan_modules *modules, struct profile *profile)
{
	g_autoptr(GArray) unnamed = scan_modules_unnamed(modules);
	g_autofree char *list = notice_list_modules(&(struct stacks){ .modules = unnamed }, NULL);

	if (list)
		notice_add(profile,
			   modules->symbol_folders ? NOTICE_NOT_IN_FOLDERS : NOTICE_UNNAMED_ROOTS,
			   list, 0);
	packages_add_notice(profile, unnamed);
	notice_missing_files(modules->files, profile);
}

static int open_as_target(const char *path, void *root)
{
	return target_open(root, path);
}

static struct debug_search search_for(const struct scan_module *module)
{
	const struct scan_modules *all = module->all;

	return (struct debug_search){ module->path, all->symbol_folders,
				      all->files->root ? open_as_target : NULL, all->files->root };
}

static void add_symbol(const struct elf_symbol *symbol, void *context)
{
	struct scan_module *module = context;

	if (symbol->type != STT_OBJECT || !symbol->is_defined || !symbol->size)
		return;

	const struct data_symbol added = { symbol->address, symbol->size,
					   g_string_chunk_insert_len(module->all->symbol_names,
								     symbol->name,
								     strcspn(symbol->name, "@")) };

	g_array_append_val(module->symbols, added);
}

/* Of aliases, the one with the fewest leading underscores comes first. */
static int by_address(const void *a, const void *b)
{
	const struct data_symbol *left = a, *right = b;

	return figure_compare(left->address, right->address)
		       ?: figure_compare(right->size, left->size)
		       ?: figure_compare(strspn(left->name, "_"), strspn(right->name, "_"))
				  ?: strcmp(left->name, right->name);
}

static void load_symbols(struct scan_module *module)
{
	const struct debug_search search = search_for(module);
	uint64_t end = 0;
	guint kept = 0;

	if (module->symbols)
		return;
	module->symbols = g_array_sized_new(false, false, sizeof(struct data_symbol), 1);
	module->has_dwarf = elf_attach_debug_file(module->elf, &search) == DEBUG_FOUND;
	elf_each_symbol(module->elf, add_symbol, module);
	elf_each_stripped_symbol(module->elf, add_symbol, module);
	g_array_sort(module->symbols, by_address);
	FOR_EACH(const struct data_symbol, symbol, module->symbols) {
		if (symbol->address < end)
			continue;
		end = symbol->address + symbol->size;
		g_array_index(module->symbols, struct data_symbol, kept++) = *symbol;
	}
	g_array_set_size(module->symbols, kept);
}

static int locate_symbol(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct data_symbol *symbol = element;

	return address < symbol->address ? -1 : address - symbol->address >= symbol->size;
}

const struct data_symbol *scan_module_symbol(struct scan_module *module, uint64_t address)
{
	load_symbols(module);
	address -= module->bias;
	return bsearch(&address, module->symbols->data, module->symbols->len,
		       sizeof(struct data_symbol), locate_symbol);
}

char *scan_module_function(struct scan_module *module, uint64_t address)
{
	struct elf_function function;

	load_symbols(module);
	if (!elf_function_at(module->elf, address - module->bias, &function))
		return NULL;

	/* Without the suffix of a compiler's copy, as .isra.0, or of a version. Rust's older names
	 * have dots before their hash. */
	const char *last_part = g_strrstr(function.name, "17h") ?: function.name;
	g_autofree char *name =
		g_strndup(function.name, last_part - function.name + strcspn(last_part, ".@"));

	return elf_demangle(*name ? name : function.name);
}

const struct data_index *scan_module_data(struct scan_module *module)
{
	const struct debug_search search = search_for(module);

	/* A file that is loaded twice keeps its first DWARF, which the other index points into. */
	if (!module->data && !source_lookup_dwarf(module->elf))
		elf_find_debug_file(module->elf, &search);
	module->data = module->data ?: data_index_new(module->elf);
	return module->data;
}

struct unwind_rule scan_module_rule(struct scan_module *module, uint64_t address)
{
	module->cfi = module->cfi ?: cfi_open(module->elf);
	return cfi_rule(module->cfi, address - module->bias);
}

const Elf64_Phdr *scan_module_segment(const struct scan_module *module, uint64_t address)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(module->elf, &count);

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++)
		if (segment->p_type == PT_LOAD &&
		    address - module->bias - segment->p_vaddr < segment->p_filesz)
			return segment;
	return NULL;
}
