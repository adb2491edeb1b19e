#include "report/view/wrappers.h"

#include <fnmatch.h>
#include <glib.h>

#include "elf/symbols/symbols.h"

/* Wrappers matched by their whole name, so that a program's own leaky_malloc() is not one. */
static const char *const prefixes[] = {
	"",	     "__",	   "__libc_",	"__GI___",     "__GI___libc_",
	"x",	     "ck",	   "e",		"safe_",       "g_",
	"g_try_",    "z",	   "ztry",	"av_",	       "xml",
	"crypto_",   "openssl_",   "ruby_x",	"objspace_x",  "perl_safesys",
	"jv_mem_",   "sqlite3",	   "sqlite3_",	"sqlite3mem",  "sqlite3db",
	"db",	     "pymem_",	   "pymalloc_", "pymem_raw",   "_pymem_raw",
	"pyobject_", "_pyobject_", "uv__",	"uprv_",       "je_",
	"mi_",	     "tc_",	   "ngx_",	"sh_x",	       "__rust_",
	"__rdl_",    "__rg_",	   "os::",	"llvm::safe_",
};
static const char *const verbs[] = {
	"malloc", "calloc", "realloc", "zalloc", "alloc", "strdup", "strndup", "memdup", "memalign",
};
static const char *const suffixes[] = {
	"",	   "0",		 "2",	  "64",	    "z",       "_n",
	"_num",	   "0_n",	 "array", "_array", "_usable", "_usable_internal",
	"_zeroed", "_unguarded", "zero",  "raw",    "rawnn",   "rawfinish",
	"finish",  "orfree",
};

static const char *const scopes[] = {
	"operator new",
	"std::",
	"__gnu_cxx::",
	"alloc::",
	"core::",
	"hashbrown::",
	"__rustc::",
	"llvm::SmallVectorBase::",
	"<snmalloc_rs::",
	"tbb::detail::d1::scalable_allocator::",
	"tbb::detail::d1::tbb_allocator::",
	"tbb::detail::d1::cache_aligned_allocator::",
};

/* HotSpot's, V8's and TBB's. */
static const char *const names[] = {
	"AllocateHeap",
	"ReallocateHeap",
	"v8::internal::AllocAtLeastWithRetry",
	"tbb::detail::r1::allocate_memory",
	"tbb::detail::r1::cache_aligned_allocate",
	NULL,
};

static const char *const path_patterns[] = {
	"*/libc.so*",
	"*/libc-2.*.so",
	"*/libc.musl-*",
	"*/ld-linux*",
	"*/ld-musl-*",
	"*/libstdc++.so*",
	"*/libc++.so*",
	"*/libc++_shared.so",
	"*/libc++abi.so*",
	"*/libgcc_s.so*",
	"*/include/c++/*",
	"/rustc/*",
	"*/libjemalloc.so*",
	"*/libmimalloc*.so*",
	"*/libtcmalloc*.so*",
	"*/bin/linker64",
	"*/bin/bootstrap/linker64",
	"*/libtbbmalloc*.so*",
};

static bool is_verb_and_suffix(const char *text)
{
	for (size_t verb = 0; verb < G_N_ELEMENTS(verbs); verb++) {
		const size_t length = strlen(verbs[verb]);

		if (g_ascii_strncasecmp(text, verbs[verb], length) != 0)
			continue;
		for (size_t suffix = 0; suffix < G_N_ELEMENTS(suffixes); suffix++)
			if (!g_ascii_strcasecmp(text + length, suffixes[suffix]))
				return true;
	}
	return false;
}

/* What lies between a Go function and the C function that it calls. */
static bool is_cgo_glue(const char *name)
{
	return g_str_has_prefix(name, "_cgo_") || strstr(name, "._Cfunc_") ||
	       strstr(name, "._C2func_") || g_str_has_suffix(name, "._cgo_cmalloc") ||
	       g_str_equal(name, "runtime.cgocall") || g_str_has_prefix(name, "runtime.asmcgocall");
}

bool function_is_wrapper(const char *name)
{
	name = elf_skip_linker_prefix(name);
	for (size_t i = 0; i < G_N_ELEMENTS(scopes); i++)
		if (g_str_has_prefix(name, scopes[i]))
			return true;
	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++) {
		const size_t length = strlen(prefixes[i]);

		if (!g_ascii_strncasecmp(name, prefixes[i], length) &&
		    is_verb_and_suffix(name + length))
			return true;
	}
	return g_strv_contains(names, name) || is_cgo_glue(name) ||
	       g_str_has_suffix(name, "::operator new") ||
	       g_str_has_suffix(name, "::operator new[]");
}

bool path_is_wrapper(const char *path)
{
	for (size_t i = 0; i < G_N_ELEMENTS(path_patterns); i++)
		if (!fnmatch(path_patterns[i], path, 0))
			return true;
	return false;
}
