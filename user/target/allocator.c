#include "target/allocator.h"

#include <string.h>

#include "base/each.h"
#include "elf/frame_index.h"
#include "elf/linkage.h"
#include "elf/symbols/symbols.h"
#include "heaptap.h"
#include "target/allocator_names.h"
#include "target/ifunc_resolver.h"

/* Longer than any name that we look for. */
#define MAX_NAME_BYTES 96
/* Far more than a real file has, to bound the time that a crafted file can take. */
#define MAX_ENTRY_POINTS 1000
/* All of glibc's allocator lies this close to its free. */
#define GLIBC_MALLOC_SPAN_BYTES 0x3000
/* An emulator of another machine loads no file that has probes. */
#ifdef __x86_64__
#define NATIVE_QEMU "qemu-x86_64"
#else
#define NATIVE_QEMU "qemu-aarch64"
#endif

struct definition {
	uint64_t address;
	uint64_t size;
	bool is_exported;
	bool is_ifunc;
	char name[];
};

struct allocator_search {
	struct elf_file *elf;
	GHashTable *definitions; /* of functions: name -> struct definition, which holds it */
	GPtrArray *prefixes;	 /* whatever stands before "malloc" or "mallocx" in a name */
	bool imports_ptrace;
	struct object_traits *traits;
};

struct clue {
	const char *text;
	enum allocator allocator;
};

/* Symbols that tell whose plain malloc a file holds. The first one found decides. */
static const struct clue fingerprints[] = {
	{ "__asan_init", ALLOCATOR_SANITIZER },
	{ "__hwasan_init", ALLOCATOR_SANITIZER },
	{ "__lsan_init", ALLOCATOR_SANITIZER },
	{ "__msan_init", ALLOCATOR_SANITIZER },
	{ "__tsan_init", ALLOCATOR_SANITIZER },
	{ "android_mallopt", ALLOCATOR_BIONIC },
	{ "__system_property_get", ALLOCATOR_BIONIC },
	{ "__libc_mallopt", ALLOCATOR_GLIBC },
	{ "mallctl", ALLOCATOR_JEMALLOC },
	{ "mallocx", ALLOCATOR_JEMALLOC },
	{ "tc_malloc", ALLOCATOR_TCMALLOC },
	{ "TCMallocInternalMalloc", ALLOCATOR_TCMALLOC },
	{ "mi_malloc", ALLOCATOR_MIMALLOC },
	{ "__scudo_print_stats", ALLOCATOR_SCUDO },
	{ "__dls3", ALLOCATOR_MUSL },
	{ "__init_libc", ALLOCATOR_MUSL },
	{ "rpmalloc", ALLOCATOR_RPMALLOC },
	{ "__TBB_malloc_proxy", ALLOCATOR_TBB },
};

static const struct clue usual_prefixes[] = {
	{ "je_", ALLOCATOR_JEMALLOC }, { "_rjem_", ALLOCATOR_JEMALLOC },
	{ "tc_", ALLOCATOR_TCMALLOC }, { "mi_", ALLOCATOR_MIMALLOC },
	{ "scudo_", ALLOCATOR_SCUDO },
};

/* Nobody else uses these names, so one of them is enough, even where the linker dropped free. */
static const struct prefixed_allocator {
	const char *prefix;
	const struct known_function *functions;
	enum allocator allocator;
} unique_prefixes[] = {
	{ "sn_", snmalloc_functions, ALLOCATOR_SNMALLOC },
	{ "rp", rpmalloc_functions, ALLOCATOR_RPMALLOC },
	{ "scalable_", tbb_functions, ALLOCATOR_TBB },
};

static const struct clue lock_slow_paths[] = {
	{ "__lll_lock_wait_private", ALLOCATOR_GLIBC },
	{ "malloc_mutex_lock_slow", ALLOCATOR_JEMALLOC },
	{ "je_malloc_mutex_lock_slow", ALLOCATOR_JEMALLOC },
	{ "_rjem_je_malloc_mutex_lock_slow", ALLOCATOR_JEMALLOC },
	{ "je_malloc_mutex_lock_slow", ALLOCATOR_BIONIC },
	{ "_ZN8SpinLock8SlowLockEv", ALLOCATOR_TCMALLOC },
	{ "_ZN5scudo11HybridMutex8lockSlowEv", ALLOCATOR_SCUDO },
	{ "_ZN5scudo11HybridMutex8lockSlowEv", ALLOCATOR_BIONIC },
};

/* What a loader calls for a debugger's sake whenever its list of libraries changes. */
static const char *const loader_hooks[] = { "_dl_debug_state", "rtld_db_dlactivity" };

static void note_prefix(struct allocator_search *search, const char *name, const char *suffix)
{
	/* Android's linker keeps a small heap for itself. */
	if (elf_skip_linker_prefix(name) != name)
		return;
	/* A dot marks a Go function, which must never get a return probe. */
	if (g_str_has_suffix(name, suffix) && strcmp(name, suffix) != 0 && !strchr(name, '.'))
		g_ptr_array_add(search->prefixes, g_strndup(name, strlen(name) - strlen(suffix)));
}

/* Mangled names are most of a large file's, and we look for very few of them. */
static bool may_be_wanted(const char *name)
{
	const bool is_mangled = name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');

	if (!is_mangled || name[2] == 'n' || name[2] == 'd') /* operator new, or delete */
		return strnlen(name, MAX_NAME_BYTES) < MAX_NAME_BYTES;
	for (size_t i = 0; i < G_N_ELEMENTS(lock_slow_paths); i++)
		if (g_str_equal(name, lock_slow_paths[i].text))
			return true;
	return false;
}

static void note_symbol(const struct elf_symbol *symbol, void *context)
{
	struct allocator_search *search = context;

	if (!symbol->is_defined)
		search->imports_ptrace |= strcmp(symbol->name, "ptrace") == 0;
	if (!symbol->is_defined || (symbol->type != STT_FUNC && symbol->type != STT_GNU_IFUNC) ||
	    !may_be_wanted(symbol->name))
		return;

	const struct definition *earlier = g_hash_table_lookup(search->definitions, symbol->name);

	if (earlier && earlier->is_exported)
		return;

	const size_t name_bytes = strlen(symbol->name) + 1;
	struct definition *definition = g_malloc(sizeof(*definition) + name_bytes);

	*definition = (struct definition){ symbol->address, symbol->size, symbol->is_dynamic,
					   symbol->type == STT_GNU_IFUNC };
	memcpy(definition->name, symbol->name, name_bytes);
	g_hash_table_replace(search->definitions, definition->name, definition);
	note_prefix(search, symbol->name, "malloc");
	note_prefix(search, symbol->name, "mallocx");
}

static const struct definition *find(const struct allocator_search *search, const char *prefix,
				     const char *name)
{
	char whole[2 * MAX_NAME_BYTES];

	g_snprintf(whole, sizeof(whole), "%s%s", prefix, name);
	return g_hash_table_lookup(search->definitions, whole);
}

const struct entry_point *entry_point_at(const struct object_traits *traits, uint64_t address)
{
	FOR_EACH(const struct entry_point, entry, traits->entry_points)
		if (entry->address == address)
			return entry;
	return NULL;
}

static uint8_t in_units(uint64_t bytes)
{
	return MIN((bytes + OWN_CODE_UNIT - 1) / OWN_CODE_UNIT, UINT8_MAX);
}

/* Only glibc and mimalloc are known to call their own entry points for their own needs. */
static void set_own_code(const struct allocator_search *search, struct entry_point *entry)
{
	struct call_shape *shape = &entry->shape;
	Elf64_Shdr text;

	if (shape->allocator == ALLOCATOR_GLIBC && shape->action == CALL_FREE) {
		shape->own_code_below = shape->own_code_above = in_units(GLIBC_MALLOC_SPAN_BYTES);
	} else if (shape->allocator == ALLOCATOR_MIMALLOC && is_allocator_library(search->traits) &&
		   elf_file_section(search->elf, ".text", &text)) {
		shape->own_code_below = in_units(entry->address - text.sh_addr);
		shape->own_code_above = in_units(text.sh_addr + text.sh_size - entry->address);
	}
}

static void append_entry(struct allocator_search *search, struct entry_point entry)
{
	if (search->traits->entry_points->len == MAX_ENTRY_POINTS ||
	    entry_point_at(search->traits, entry.address))
		return;
	set_own_code(search, &entry);
	g_array_append_val(search->traits->entry_points, entry);
}

static void append_ifunc(struct allocator_search *search, struct entry_point entry)
{
	g_autoptr(GArray) choices = g_array_new(false, false, sizeof(uint64_t));
	struct entry_point resolver = entry;

	resolver.is_resolver = true;
	resolver.has_unknown_choice = !resolver_choices(search->elf, entry.address, choices);
	append_entry(search, resolver);
	for (guint i = 0; i < choices->len; i++) {
		entry.address = g_array_index(choices, uint64_t, i);
		entry.size = MAX(elf_function_end(search->elf, entry.address), entry.address) -
			     entry.address;
		append_entry(search, entry);
	}
}

static void add_entry(struct allocator_search *search, const struct definition *definition,
		      const struct known_function *function, enum allocator allocator)
{
	if (!definition || search->traits->entry_points->len == MAX_ENTRY_POINTS ||
	    entry_point_at(search->traits, definition->address))
		return;

	const struct entry_point entry = {
		.name = function->name,
		.address = definition->address,
		.size = definition->size,
		.shape = known_shape(function, allocator),
	};

	(definition->is_ifunc ? append_ifunc : append_entry)(search, entry);
}

static void add_table(struct allocator_search *search, const char *prefix,
		      const struct known_function *table, enum allocator allocator)
{
	for (; table->name; table++)
		add_entry(search, find(search, prefix, table->name), table, allocator);
}

/* From 3.13 Python carries a mimalloc, which by default only builds without the GIL use. */
static bool is_idle(const struct allocator_search *search, enum allocator allocator)
{
	return allocator == ALLOCATOR_MIMALLOC && find(search, "", "Py_Initialize") &&
	       !find(search, "", "_Py_DecRefShared");
}

/* Code built with clang's -fsanitize=alloc-token calls a copy of each function for each token. */
static void add_google_tcmalloc(struct allocator_search *search)
{
	add_table(search, "", google_tcmalloc_functions, ALLOCATOR_TCMALLOC);
	for (guint i = 0; i < search->prefixes->len; i++) {
		const char *prefix = search->prefixes->pdata[i];

		if (!g_str_has_prefix(prefix, "__alloc_token_"))
			continue;
		add_table(search, prefix, standard_functions, ALLOCATOR_TCMALLOC);
		add_table(search, prefix, operator_functions, ALLOCATOR_TCMALLOC);
		add_table(search, prefix, google_tcmalloc_functions, ALLOCATOR_TCMALLOC);
	}
}

static void add_allocator(struct allocator_search *search, const char *prefix,
			  enum allocator allocator)
{
	search->traits->allocators |= 1U << allocator;
	add_table(search, prefix, standard_functions, allocator);
	if (allocator == ALLOCATOR_JEMALLOC)
		add_table(search, prefix, jemalloc_functions, allocator);
	if (allocator == ALLOCATOR_SANITIZER)
		add_table(search, prefix, sanitizer_functions, allocator);
	if (!*prefix && allocator == ALLOCATOR_TCMALLOC)
		add_google_tcmalloc(search);
	if (*prefix && allocator == ALLOCATOR_TCMALLOC)
		add_table(search, prefix, tcmalloc_functions, allocator);
	if (*prefix && allocator == ALLOCATOR_MIMALLOC)
		add_table(search, prefix, mimalloc_functions, allocator);
	/* Beside a libc's malloc, the operators are the C++ library's, which only call malloc. */
	if (allocator_is_libc(allocator))
		return;
	add_table(search, "", operator_functions, allocator);
	if (search->traits->own_allocator == ALLOCATOR_NONE && !is_idle(search, allocator))
		search->traits->own_allocator = allocator;
}

static enum allocator identify_plain_malloc(const struct allocator_search *search)
{
	const struct definition *plain = find(search, "", "malloc");
	const struct definition *of_musl = find(search, "", "default_malloc");

	if (!plain)
		return ALLOCATOR_NONE;
	/* A static program may hold a prefixed allocator and leave musl's malloc as it is. */
	if (of_musl && of_musl->address == plain->address)
		return ALLOCATOR_MUSL;
	for (size_t i = 0; i < G_N_ELEMENTS(fingerprints); i++)
		if (find(search, "", fingerprints[i].text))
			return fingerprints[i].allocator;
	return find(search, "", "free") ? ALLOCATOR_OTHER : ALLOCATOR_NONE;
}

/* Many programs wrap malloc and free under a prefix, so an unusual prefix needs more evidence. */
static enum allocator identify_prefix(const struct allocator_search *search, const char *prefix)
{
	const struct definition *allocate = find(search, prefix, "malloc");

	if (allocate && entry_point_at(search->traits, allocate->address))
		return ALLOCATOR_NONE;
	if (find(search, prefix, "mallctl") ||
	    (find(search, prefix, "mallocx") && find(search, prefix, "sdallocx")))
		return ALLOCATOR_JEMALLOC;
	if (allocate && find(search, prefix, "free") &&
	    find(search, prefix, "malloc_usable_size") &&
	    (find(search, prefix, "memalign") || find(search, prefix, "posix_memalign")))
		return ALLOCATOR_OTHER;
	return ALLOCATOR_NONE;
}

/* The linker may have dropped every function that the program does not call. */
static bool allocates_and_frees(const struct allocator_search *search, const char *prefix)
{
	return (find(search, prefix, "malloc") || find(search, prefix, "mallocx") ||
		find(search, prefix, "malloc_aligned") || find(search, prefix, "calloc")) &&
	       (find(search, prefix, "free") || find(search, prefix, "sdallocx") ||
		find(search, prefix, "dallocx"));
}

static void add_prefixed(struct allocator_search *search, const struct prefixed_allocator *known)
{
	const struct known_function *function = known->functions;

	while (function->name && !find(search, known->prefix, function->name))
		function++;
	if (!function->name && !allocates_and_frees(search, known->prefix))
		return;
	add_table(search, known->prefix, known->functions, known->allocator);
	add_allocator(search, known->prefix, known->allocator);
}

static void add_prefixed_allocators(struct allocator_search *search)
{
	for (size_t i = 0; i < G_N_ELEMENTS(unique_prefixes); i++)
		add_prefixed(search, &unique_prefixes[i]);
	for (size_t i = 0; i < G_N_ELEMENTS(usual_prefixes); i++)
		if (allocates_and_frees(search, usual_prefixes[i].text))
			add_allocator(search, usual_prefixes[i].text, usual_prefixes[i].allocator);
	for (guint i = 0; i < search->prefixes->len; i++) {
		const char *prefix = search->prefixes->pdata[i];
		const enum allocator allocator = identify_prefix(search, prefix);

		if (allocator != ALLOCATOR_NONE)
			add_allocator(search, prefix, allocator);
	}
}

static void add_allocators(struct allocator_search *search)
{
	struct object_traits *traits = search->traits;
	const enum allocator plain = identify_plain_malloc(search);

	/* Only musl's loader is a libc too. The others keep a small heap for themselves. */
	if (traits->is_loader && plain != ALLOCATOR_MUSL)
		return;
	if (plain != ALLOCATOR_NONE) {
		if (traits->is_program || find(search, "", "malloc")->is_exported)
			traits->exported_malloc = plain;
		add_allocator(search, "", plain);
	}
	/* In bionic and the sanitizers, the prefixed names are inner layers. */
	if (plain != ALLOCATOR_BIONIC && plain != ALLOCATOR_SANITIZER)
		add_prefixed_allocators(search);
	if (traits->allocators && plain != ALLOCATOR_SANITIZER)
		add_table(search, "", system_functions, ALLOCATOR_NONE);
}

static void add_lock_waits(struct allocator_search *search)
{
	for (size_t i = 0; i < G_N_ELEMENTS(lock_slow_paths); i++) {
		const struct clue *path = &lock_slow_paths[i];
		const struct known_function function = { path->text, CALL_LOCK_WAIT, 1, 0, 0 };

		if (search->traits->allocators & 1U << path->allocator)
			add_entry(search, find(search, "", path->text), &function, path->allocator);
	}
}

static void add_loader_hook(struct allocator_search *search)
{
	for (size_t i = 0; i < G_N_ELEMENTS(loader_hooks); i++) {
		const struct definition *hook = find(search, "", loader_hooks[i]);
		const struct known_function function = { loader_hooks[i], CALL_LOADER_CHANGE, 0, 0,
							 0 };

		add_entry(search, hook, &function, ALLOCATOR_NONE);
		search->traits->is_loader |= hook && hook->is_exported;
	}
}

/* In every C library, exit() and _exit() end in _Exit. */
static void add_exit(struct allocator_search *search)
{
	static const struct known_function function = { "_Exit", CALL_EXIT, 0, 0, 0 };

	if (search->traits->allocators)
		add_entry(search, find(search, "", function.name), &function, ALLOCATOR_NONE);
}

static void add_mark_site(struct allocator_search *search)
{
	static const struct known_function function = { "heaptap_mark_site", CALL_MARK, 2, 0, 0 };
	uint64_t note;
	size_t size;
	int32_t distance;

	if (elf_file_note(search->elf, HEAPTAP_NOTE_OWNER, HEAPTAP_NOTE_MARK_SITE, &note, &size) &&
	    size == sizeof(distance) && elf_file_read(search->elf, note, &distance, size) == size)
		add_entry(search, &(struct definition){ .address = note + distance }, &function,
			  ALLOCATOR_NONE);
}

/* As opposed to a library, even one that can be run, as libc can. */
static bool is_program(const struct elf_file *elf)
{
	uint64_t value;

	return elf_file_header(elf)->e_type == ET_EXEC || elf_dynamic_entry(elf, DT_DEBUG, &value);
}

static bool needs_ptrace(const struct allocator_search *search)
{
	Elf64_Shdr section;

	if (find(search, "", "__lsan_do_leak_check"))
		return true;
	/* heaptap traces itself for its benchmarks, and does without ptrace if it is refused. */
	if (elf_file_section(search->elf, "heaptap_commands", &section))
		return false;
	/* Libraries such as libdw import ptrace, though few of their users are debuggers. */
	return search->traits->is_program && (search->imports_ptrace || find(search, "", "ptrace"));
}

static void examine(struct elf_file *elf, struct object_traits *traits)
{
	g_autoptr(GHashTable) definitions =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	g_autoptr(GPtrArray) prefixes = g_ptr_array_new_with_free_func(g_free);
	struct allocator_search search = {
		.elf = elf, .definitions = definitions, .prefixes = prefixes, .traits = traits
	};

	elf_each_symbol(elf, note_symbol, &search);
	traits->is_program = is_program(elf);
	/* A library exports its allocator, but a program's own may be only in MiniDebugInfo. */
	if (traits->is_program)
		elf_each_stripped_symbol(elf, note_symbol, &search);
	traits->needs_ptrace = needs_ptrace(&search);
	add_loader_hook(&search);
	add_allocators(&search);
	add_lock_waits(&search);
	add_exit(&search);
	add_mark_site(&search);
	if (find(&search, "", PYTHON_FINGERPRINT))
		traits->python = python_interpreter_examine(elf);
}

bool object_is_emulator(const struct object *object)
{
	static const char *const paths[] = { "*/valgrind/*-linux", "*/" NATIVE_QEMU,
					     "*/" NATIVE_QEMU "-static" };

	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
		if (g_pattern_match_simple(paths[i], object->path))
			return true;
	return false;
}

struct error *object_check_probes(const struct object *object)
{
	if (elf_file_header(object->elf)->e_ident[EI_CLASS] != ELFCLASS64)
		return error_hint(error_new("it is a 32-bit program, which heaptap cannot trace"),
				  "trace a 64-bit build of it");
	if (object_is_emulator(object))
		return error_hint(error_new("it is an emulator, which a probe would crash"),
				  "trace the program by itself");
	return NULL;
}

const struct object_traits *object_traits(struct object *object)
{
	if (object->traits)
		return object->traits;
	object->traits = g_new0(struct object_traits, 1);
	object->traits->entry_points = g_array_new(false, false, sizeof(struct entry_point));
	if (object->elf)
		examine(object->elf, object->traits);
	return object->traits;
}

void object_traits_free(struct object_traits *traits)
{
	if (!traits)
		return;
	g_array_unref(traits->entry_points);
	g_free(traits->python);
	g_free(traits);
}
