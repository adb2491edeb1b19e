#include "memory/scan/runtimes.h"

#include <fnmatch.h>

#include "base/text.h"
#include "elf/symbols/symbols.h"

/* A runtime shows by the name of a mapping, or else by a symbol that some file defines. */
static const struct runtime {
	const char *name;
	const char *mapping; /* a wildcard for the name without its folders */
	const char *symbol;  /* its first letters */
} runtimes[] = {
	{ "the JVM", "libjvm.so", "gHotSpotVMStructs" },
	{ "the JVM", "libj9vm*.so", "graal_create_isolate" },
	{ "ART", "libart.so", NULL },
	{ "V8", "libnode.so*", "_ZN2v87Isolate" },
	{ "V8", "\\[anon:v8*", "v8dbg_" },
	{ "V8", "libv8*.so*", "v8__Isolate__" },
	{ "SpiderMonkey", "libmozjs*.so*", NULL },
	{ "SpiderMonkey", "libxul.so", NULL },
	{ "JavaScriptCore", "libjavascriptcore*.so*", "JSGlobalContextCreate" },
	{ ".NET", "libcoreclr.so", "DotNetRuntime" },
	{ "Mono", "libmonosgen*.so*", "mono_jit_init" },
	{ "LuaJIT", "libluajit*.so*", "luaJIT_setmode" },
	{ "Go", NULL, "_cgo_topofstack" },
	/* The kernel keeps a value for each request under way, and shows none of them. */
	{ "io_uring", "anon_inode:\\[io_uring]", NULL },
	{ "asynchronous I/O", "\\[aio]", NULL },
};

struct symbol_search {
	const char *runtime;
	bool imports_epoll;
};

static void match_symbol(const struct elf_symbol *symbol, void *context)
{
	struct symbol_search *search = context;

	search->imports_epoll |= (!symbol->is_defined || !symbol->is_dynamic) &&
				 g_str_equal(symbol->name, "epoll_ctl");
	for (size_t i = 0; symbol->is_defined && i < G_N_ELEMENTS(runtimes); i++)
		if (runtimes[i].symbol && *symbol->name == *runtimes[i].symbol &&
		    g_str_has_prefix(symbol->name, runtimes[i].symbol))
			search->runtime = runtimes[i].name;
}

static const char *runtime_in_files(struct process_memory *memory)
{
	const GArray *files = process_memory_files(memory)->code;
	struct symbol_search search = { 0 };
	const struct object *last = NULL;

	if (code_has_go(files))
		return "Go";
	FOR_EACH(const struct code_mapping, code, files) {
		if (!code->object || !code->object->elf || code->object == last)
			continue;
		last = code->object;
		elf_each_symbol(last->elf, match_symbol, &search);
		if (search.runtime)
			return search.runtime;
	}
	/* A core lacks the values that the program has given to epoll. */
	return memory->core && search.imports_epoll ? "epoll" : NULL;
}

const char *runtime_that_hides_pointers(struct process_memory *memory)
{
	for (size_t i = 0; i < G_N_ELEMENTS(runtimes); i++)
		for (size_t j = 0; runtimes[i].mapping && j < memory->smaps.count; j++)
			if (!fnmatch(runtimes[i].mapping,
				     file_name(memory->smaps.areas[j].mapping.name), 0))
				return runtimes[i].name;
	return runtime_in_files(memory);
}
