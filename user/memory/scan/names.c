#include "memory/scan/names.h"

#include <inttypes.h>

#include "base/flat_table.h"
#include "base/text.h"
#include "elf/dwarf/sections.h"
#include "elf/symbols/symbols.h"
#include "memory/scan/stack_frames.h"
#include "memory/scan/vtables.h"

/* Without symbols each word is a root, until so many in one row point to similar blocks. */
#define MAX_SINGLE_WORDS 256
/* So many pointers in one variable are told apart, for the names of its members. */
#define MAX_MEMBER_WORDS 256
#define MAX_GAP_BYTES 4096
#define MAX_REMEMBERED_WORDS (1 << 18)

struct scan_name {
	const char *text;
	struct scan_module *module; /* or NULL */
	uint64_t variable;	    /* its address in the module, or 0 if no symbol names it */
	uint32_t words;		    /* of a variable: how many have a name of their own */
	uint32_t whole;		    /* of such a word: the name of its variable; else 0 */
	uint64_t offset;	    /* of such a word */
	char *shared_class;	    /* of a class: from shared_object_class() */
};

struct name_list {
	GArray *names;	     /* struct scan_name; the first is no name */
	GHashTable *numbers; /* by text; owns the texts */
};

struct scan_names {
	struct process_memory *memory;
	GArray *threads; /* struct thread_sample */
	struct scan_modules *modules;
	struct name_list classes;
	struct name_list roots;
	struct flat_table first_words;	/* struct known_word */
	struct flat_table python_types; /* struct known_type */
	GArray *frames;			/* of the stack that was last asked about, or NULL */
	uint64_t frames_end;
	struct flat_table
		row; /* struct similar_words, with no symbols and no wide gap between them */
	uint64_t row_end;
};

struct similar_words {
	uint64_t key; /* the kind of their blocks, plus 1 */
	uint64_t count;
	uint64_t first;
};

struct known_word {
	uint64_t key;
	uint32_t class; /* plus 1 */
};

struct known_type {
	uint64_t key;
	struct python_type type;
	bool is_read;
};

static struct name_list name_list_new(void)
{
	return (struct name_list){
		g_array_set_size(g_array_new(false, true, sizeof(struct scan_name)), 1),
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
	};
}

static void name_list_clear(struct name_list *list)
{
	FOR_EACH(const struct scan_name, name, list->names)
		g_free(name->shared_class);
	g_array_unref(list->names);
	g_hash_table_unref(list->numbers);
}

static struct scan_name *name_at(const struct name_list *list, uint32_t number)
{
	return &g_array_index(list->names, struct scan_name, number);
}

/* Takes the text. Equal texts get one number, but for variables, which two files may name alike. */
static uint32_t number_name(struct name_list *list, char *text, struct scan_module *module,
			    uint64_t variable)
{
	char *key = variable ? g_strdup_printf("%p %" PRIx64 "\n%s", module, variable, text) : text;
	const uint32_t known = GPOINTER_TO_UINT(g_hash_table_lookup(list->numbers, key));
	const struct scan_name name = { variable ? strchr(key, '\n') + 1 : key, module,
					.variable = variable };

	if (variable)
		g_free(text);
	if (known) {
		g_free(key);
		return known;
	}
	g_hash_table_insert(list->numbers, key, GUINT_TO_POINTER(list->names->len));
	return g_array_append_val(list->names, name)->len - 1;
}

struct scan_names *scan_names_new(struct process_memory *memory, const GArray *threads,
				  const char *const *symbol_folders)
{
	struct scan_names *names = g_new0(struct scan_names, 1);

	names->memory = memory;
	names->threads = g_array_copy((GArray *)threads);
	names->modules = scan_modules_new(memory, symbol_folders);
	names->classes = name_list_new();
	names->roots = name_list_new();
	return names;
}

void scan_names_free(struct scan_names *names)
{
	if (!names)
		return;
	g_array_unref(names->threads);
	g_clear_pointer(&names->frames, g_array_unref);
	scan_modules_free(names->modules);
	name_list_clear(&names->classes);
	name_list_clear(&names->roots);
	flat_clear(&names->first_words);
	flat_clear(&names->python_types);
	flat_clear(&names->row);
	g_free(names);
}

static uint32_t number_class(struct scan_names *names, char *text, struct scan_module *module)
{
	const uint32_t class = number_name(&names->classes, text, module, 0);
	struct scan_name *name = name_at(&names->classes, class);

	name->module = name->module ?: module; /* a Python type may have had the name first */
	name->shared_class = name->shared_class ?: shared_object_class(name->text);
	return class;
}

uint32_t scan_names_class(struct scan_names *names, uint64_t first_word)
{
	struct scan_module *module = first_word ? scan_module_at(names->modules, first_word) : NULL;

	if (!module)
		return NO_CLASS;
	if (names->first_words.count > MAX_REMEMBERED_WORDS)
		flat_clear(&names->first_words);

	struct known_word *known = FLAT_ENSURE(&names->first_words, struct known_word, first_word);

	if (!known->class) {
		char *text = names->classes.names->len < MAX_CLASSES
				     ? vtable_class_name(module, names->memory, first_word)
				     : NULL;

		known->class = 1 + (text ? number_class(names, text, module) : NO_CLASS);
	}
	return known->class - 1;
}

bool scan_names_may_be_python_type(const struct scan_names *names, const struct block_set *blocks,
				   uint64_t address)
{
	return python_may_be_type(names->modules, blocks, address);
}

struct python_type scan_names_python_type(struct scan_names *names, uint64_t address)
{
	if (names->python_types.count > MAX_REMEMBERED_WORDS)
		flat_clear(&names->python_types);

	struct known_type *known = FLAT_ENSURE(&names->python_types, struct known_type, address);
	char *text =
		!known->is_read && names->classes.names->len < MAX_CLASSES
			? python_type_read(names->modules, names->memory, address, &known->type)
			: NULL;

	known->is_read = true;
	if (text)
		known->type.class = number_name(&names->classes, text, NULL, 0);
	return known->type;
}

uint32_t scan_names_find_class(const struct scan_names *names, const char *text)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(names->classes.numbers, text));
}

uint32_t scan_names_add_root(struct scan_names *names, char *text)
{
	return number_name(&names->roots, text, NULL, 0);
}

/* Compilers number the static variables of functions, as in cache.0, anew in each build. */
static char *variable_name(const char *symbol)
{
	g_autofree char *bare = g_strdup(elf_skip_linker_prefix(symbol));
	char *suffix = strrchr(bare, '.');

	if (suffix && suffix > bare && g_ascii_isdigit(suffix[1]))
		*(strstr(bare, ".lto_priv") ?: strstr(bare, ".llvm.") ?: suffix) = '\0';

	g_autofree char *demangled = elf_demangle(bare);
	GString *name = g_string_new(demangled);

	/* libstdc++ tags every variable that has a string or a list in its type. */
	g_string_replace(name, "[abi:cxx11]", "", 0);
	return g_string_free(name, FALSE);
}

/* DWARF is slow to load, so a word's member is looked up only once the process has been read. */
static uint32_t name_variable(struct scan_names *names, struct scan_module *module,
			      const struct data_symbol *symbol, uint64_t address, uint64_t *until)
{
	const uint32_t whole =
		number_name(&names->roots, variable_name(symbol->name), module, symbol->address);
	const uint64_t start = module->bias + symbol->address;
	const struct scan_name word = { .whole = whole, .offset = address - start };

	/* Those with a leading underscore are libc's, as _IO_2_1_stdout_ is. */
	if (!module->has_dwarf || symbol->size <= sizeof(uint64_t) ||
	    *name_at(&names->roots, whole)->text == '_' ||
	    name_at(&names->roots, whole)->words++ >= MAX_MEMBER_WORDS) {
		*until = start + symbol->size;
		return whole;
	}
	*until = address + 1;
	return g_array_append_val(names->roots.names, word)->len - 1;
}

static uint32_t name_static(struct scan_names *names, struct scan_module *module, uint64_t address,
			    uint64_t target_kind, uint64_t *until)
{
	const struct data_symbol *symbol = scan_module_symbol(module, address);

	if (symbol)
		return name_variable(names, module, symbol, address, until);
	if (address - names->row_end > MAX_GAP_BYTES)
		flat_clear(&names->row);
	*until = names->row_end = address + 1;

	struct similar_words *words =
		FLAT_ENSURE(&names->row, struct similar_words, target_kind + 1);
	const bool is_array = ++words->count > MAX_SINGLE_WORDS;

	words->first = words->first ?: address;
	return number_name(&names->roots,
			   g_strdup_printf("%s%s+0x%" PRIx64, is_array ? "array near " : "",
					   file_name(module->path),
					   (is_array ? words->first : address) - module->bias),
			   module, 0);
}

static const struct thread_sample *find_thread(const struct scan_names *names, pid_t tid)
{
	FOR_EACH(const struct thread_sample, thread, names->threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

/* Threads of one name are one holder, since their ids differ from run to run. */
static char *thread_text(const char *part, const struct thread_sample *thread)
{
	if (!thread || !*thread->name)
		return g_strconcat(part, " of a thread", NULL);
	return g_strdup_printf("%s of thread %.*s", part, (int)sizeof(thread->name), thread->name);
}

static char *stack_text(struct scan_names *names, const struct root *root,
			const struct thread_sample *thread, uint64_t address, uint64_t *until)
{
	if (!thread)
		return thread_text("stack", thread);
	if (!names->frames || names->frames_end != root->range.end) {
		g_clear_pointer(&names->frames, g_array_unref);
		names->frames =
			stack_frames_read(names->modules, names->memory, thread, root->range.end);
		names->frames_end = root->range.end;
	}

	const uint64_t code = stack_frames_owner(names->frames, address);
	struct scan_module *module = scan_module_at(names->modules, code);
	g_autofree char *function = module ? scan_module_function(module, code) : NULL;
	g_autofree char *part =
		g_strconcat(function ?: "", function ? " on the " : "", "stack", NULL);

	*until = address + 1;
	return thread_text(part, thread);
}

static char *mapping_text(const struct scan_names *names, uint64_t address, uint64_t *until)
{
	const struct area *area = smaps_find(&names->memory->smaps, address);

	*until = area ? area->mapping.end : address + 1;
	return area && *area->mapping.name ? g_strconcat("mapping of ", area->mapping.name, NULL)
					   : g_strdup(HOLDER_NAME_ANONYMOUS);
}

static char *root_text(struct scan_names *names, const struct root *root, uint64_t address,
		       uint64_t *until)
{
	const struct thread_sample *thread = root->tid ? find_thread(names, root->tid) : NULL;

	switch (root->kind) {
	case ROOT_THREAD_LOCAL:
		return thread_text("thread-local data", thread);
	case ROOT_STACK:
		return stack_text(names, root, thread, address, until);
	case ROOT_REGISTER:
		return thread_text("registers", thread);
	case ROOT_KERNEL:
		return g_strdup("data kept by the kernel");
	default:
		return mapping_text(names, address, until);
	}
}

uint32_t scan_names_root(struct scan_names *names, const struct root *root, uint64_t address,
			 uint64_t target_kind, uint64_t *until)
{
	const bool may_be_static = root->kind == ROOT_STATIC || root->kind == ROOT_MAPPING;
	struct scan_module *module = may_be_static ? scan_module_at(names->modules, address) : NULL;

	*until = UINT64_MAX;
	return module ? name_static(names, module, address, target_kind, until)
		      : scan_names_add_root(names, root_text(names, root, address, until));
}

const char *scan_names_class_text(const struct scan_names *names, uint32_t class)
{
	const struct scan_name *name = name_at(&names->classes, class);

	return name->shared_class ?: name->text;
}

uint32_t scan_names_whole_root(const struct scan_names *names, uint32_t root_name)
{
	return name_at(&names->roots, root_name)->whole ?: root_name;
}

char *scan_names_root_member(struct scan_names *names, uint32_t root_name)
{
	const struct scan_name *word = name_at(&names->roots, root_name);
	const struct scan_name *whole = name_at(&names->roots, word->whole);

	return word->whole ? data_index_variable_member(scan_module_data(whole->module),
							whole->variable, word->offset)
			   : NULL;
}

const char *scan_names_root_text(const struct scan_names *names, uint32_t root_name)
{
	return name_at(&names->roots, scan_names_whole_root(names, root_name))->text;
}

struct frame scan_names_root_frame(struct scan_names *names, uint32_t root_name,
				   uint64_t held_bytes)
{
	const struct scan_name *name =
		name_at(&names->roots, scan_names_whole_root(names, root_name));
	struct scan_module *module = name->module;
	/* Every process has a few blocks of libc's, whose debug file takes long to unpack. */
	const bool is_notable = held_bytes >= MIB;

	if (module && !name->variable)
		module->has_unnamed_root |= is_notable;
	if (!module || !name->variable ||
	    !(is_notable || module->data || name->words ||
	      elf_has_debug_section(module->elf, "info")))
		return (struct frame){ .function = name->text };

	const struct source_frame place =
		data_index_variable(scan_module_data(module), name->variable);

	return (struct frame){ name->text, place.file, place.line, LANGUAGE_NATIVE };
}

char *scan_names_member(struct scan_names *names, uint32_t class, uint64_t offset)
{
	const struct scan_name *name = name_at(&names->classes, class);
	const struct data_index *index = scan_module_data(name->module);

	if (!name->shared_class)
		return data_index_member(index, name->text, offset);

	/* The object lies at the end of the class that holds it. */
	const uint64_t whole_bytes = data_index_class_bytes(index, name->text);
	const uint64_t start = whole_bytes - data_index_class_bytes(index, name->shared_class);

	return whole_bytes && offset >= start
		       ? data_index_member(index, name->shared_class, offset - start)
		       : NULL;
}

void scan_names_add_notices(const struct scan_names *names, struct profile *profile)
{
	scan_modules_add_notices(names->modules, profile);
}

GArray *scan_names_unnamed_modules(const struct scan_names *names)
{
	return scan_modules_unnamed(names->modules);
}
