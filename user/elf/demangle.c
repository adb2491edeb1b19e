#include <libiberty/demangle.h>
#include <setjmp.h>

#include "base/units.h"
#include "elf/symbols.h"

/* Back references let a name of 200 bytes expand to gigabytes. */
#define MAX_DEMANGLED_BYTES (64 * KIB)

struct demangling {
	GString *text;
	jmp_buf too_long;
};

static void append(const char *piece, size_t length, void *context)
{
	struct demangling *demangling = context;

	/* The demanglers offer no other way to stop. Their state is on the stack. */
	if (demangling->text->len + length > MAX_DEMANGLED_BYTES)
		longjmp(demangling->too_long, 1);
	g_string_append_len(demangling->text, piece, length);
}

static bool demangle(const char *name, GString *text)
{
	const int options = DMGL_PARAMS | DMGL_ANSI;
	struct demangling demangling = { .text = text };

	if (setjmp(demangling.too_long))
		return false;
	/* Rust goes first, since its older names are valid C++ names too. */
	if (rust_demangle_callback(name, options, append, &demangling))
		return true;
	g_string_truncate(text, 0);
	return cplus_demangle_v3_callback(name, options, append, &demangling);
}

char *elf_demangle(const char *name)
{
	if (name[0] != '_')
		return g_strdup(name);

	const char *version = strchrnul(name, '@');
	g_autofree char *mangled = g_strndup(name, version - name);
	GString *text = g_string_new(NULL);

	if (demangle(mangled, text))
		g_string_append(text, version);
	else
		g_string_assign(text, name);
	return g_string_free(text, FALSE);
}
