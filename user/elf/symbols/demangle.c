/*
 * A crafted name of 200 bytes can keep libiberty's demanglers busy for years, whether they print or
 * not. The demanglers cannot be told to stop, but keep their state on the stack, so a jump is safe.
 */
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <signal.h>

#include "base/clock.h"
#include "base/units.h"
#include "elf/internal.h"
#include "elf/symbols/symbols.h"

/* The C++ demangler recurses, so unless told otherwise it refuses names of more than 1 KiB. */
#define MAX_MANGLED_BYTES (8 * KIB)
/*
 * That demangler takes up to 64 bytes of stack for each pair of a template (I) and a reference
 * (R, O). Under `ulimit -s unlimited` a thread has only 2 MiB.
 */
#define MAX_SCOPES 16384
#define MAX_DEMANGLED_BYTES (64 * KIB)
#define MAX_REMEMBERED_BYTES (32 * MIB)
#define MAX_CPU_NS (20 * NS_PER_MS)
/* Back references can double the work at each step. Names with this few need no timer. */
#define HARMLESS_BACK_REFERENCES 24

typedef int (*demangler)(const char *name, int options, demangle_callbackref append, void *text);

struct text {
	size_t length;
	char bytes[MAX_DEMANGLED_BYTES];
};

static _Thread_local jmp_buf *volatile escape;

static void give_up(int signal_number G_GNUC_UNUSED)
{
	if (escape)
		longjmp(*escape, 1);
}

static void append(const char *piece, size_t length, void *context)
{
	struct text *text = context;

	/* An empty Rust identifier comes as NULL. */
	if (!piece)
		return;
	if (length > sizeof(text->bytes) - text->length)
		longjmp(*escape, 1);
	memcpy(text->bytes + text->length, piece, length);
	text->length += length;
}

static bool run(demangler demangle, const char *name, int options, struct text *text)
{
	jmp_buf here;
	volatile bool is_done = false;

	text->length = 0;
	if (!setjmp(here)) {
		escape = &here;
		is_done = demangle(name, DMGL_PARAMS | DMGL_ANSI | options, append, text);
	}
	escape = NULL;
	return is_done;
}

/*
 * FG or DG may start a count of lifetimes, which is counted out even where nothing is printed. With
 * H in place of G such a name is malformed, while one with those letters in a word or hash is not.
 */
static bool counts_many_lifetimes(const char *name, struct text *scratch)
{
	g_autofree char *changed = NULL;

	for (const char *at = name; (at = strchr(at + 1, 'G'));) {
		if ((at[-1] != 'F' && at[-1] != 'D') || strcspn(at + 1, "_") < 3)
			continue;
		changed = changed ?: g_strdup(name);
		changed[at - name] = 'H';
	}
	return changed && !run(rust_demangle_callback, changed, 0, scratch);
}

/* This demangler may be inside malloc at any moment, so no timer can stop it. */
static bool demangle_rust(const char *name, struct text *text)
{
	if (name[1] == 'R' && counts_many_lifetimes(name, text))
		return false;
	return run(rust_demangle_callback, name, 0, text);
}

static bool start_timer(timer_t *timer)
{
	const struct sigaction action = { .sa_handler = give_up, .sa_flags = SA_NODEFER };
	const struct itimerspec time = { .it_value.tv_nsec = MAX_CPU_NS };
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID,
				  .sigev_signo = SIGVTALRM,
				  ._sigev_un._tid = gettid() };

	if (sigaction(SIGVTALRM, &action, NULL) ||
	    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, timer))
		return false;
	timer_settime(*timer, 0, &time, NULL);
	return true;
}

static size_t count_of(char letter, const char *name)
{
	size_t count = 0;

	for (const char *at = name; (at = strchr(at, letter)); at++)
		count++;
	return count;
}

static bool demangle_cxx(const char *name, struct text *text)
{
	timer_t timer = NULL;

	if (count_of('I', name) * (count_of('R', name) + count_of('O', name)) > MAX_SCOPES)
		return false;

	const bool is_timed = count_of('_', name) > HARMLESS_BACK_REFERENCES && start_timer(&timer);
	const bool is_done = run(cplus_demangle_v3_callback, name, DMGL_NO_RECURSE_LIMIT, text);

	if (is_timed)
		timer_delete(timer);
	return is_done;
}

const char *elf_skip_linker_prefix(const char *name)
{
	return g_str_has_prefix(name, "__dl_") ? name + strlen("__dl_") : name;
}

char *elf_demangle(const char *name)
{
	const char *version = strchrnul(name, '@');

	if (name[0] != '_' || (size_t)(version - name) > MAX_MANGLED_BYTES)
		return g_strdup(name);

	const char *start = elf_skip_linker_prefix(name);
	g_autofree char *mangled = g_strndup(start, version - start);
	struct text text;

	/* Rust goes first, since its older names are valid C++ names too. */
	if (!demangle_rust(mangled, &text) && !demangle_cxx(mangled, &text))
		return g_strdup(name);

	char *whole = g_malloc(text.length + strlen(version) + 1);

	g_stpcpy(mempcpy(whole, text.bytes, text.length), version);
	return whole;
}

const char *elf_demangle_in(struct elf_file *file, const char *name)
{
	if (name[0] != '_')
		return name;
	if (!file->demangled)
		file->demangled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

	char *demangled = g_hash_table_lookup(file->demangled, name);

	if (demangled)
		return demangled;
	if (file->demangled_bytes > MAX_REMEMBERED_BYTES) {
		g_hash_table_remove_all(file->demangled);
		file->demangled_bytes = 0;
	}
	demangled = elf_demangle(name);
	file->demangled_bytes += strlen(name) + strlen(demangled);
	g_hash_table_insert(file->demangled, g_strdup(name), demangled);
	return demangled;
}

size_t elf_length_without_clone_suffix(const char *name)
{
	static const struct {
		const char *text;
		bool needs_number;
	} suffixes[] = { { ".isra", true },  { ".constprop", true },  { ".part", true },
			 { ".llvm", true },  { ".lto_priv", true },   { ".__uniq", true },
			 { ".cold", false }, { ".localalias", false } };

	for (const char *dot = name; *dot && (dot = strchr(dot + 1, '.'));) {
		for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
			if (!g_str_has_prefix(dot, suffixes[i].text))
				continue;

			const char *after = dot + strlen(suffixes[i].text);

			if (*after ? *after == '.' && g_ascii_isdigit(after[1])
				   : !suffixes[i].needs_number)
				return dot - name;
		}
	}
	return strlen(name);
}
