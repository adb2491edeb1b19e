#include "report/view/short_name.h"

#include <glib.h>
#include <stdbool.h>

#include "elf/symbols/symbols.h"

#define ANONYMOUS "(anonymous namespace)::"
#define OPERATOR "operator"
#define JAVA_CONSTRUCTOR ".<init>"

static bool is_word_part(char character)
{
	return g_ascii_isalnum(character) || character == '_';
}

/* What follows the bracket that closes the one at `at`, or NULL. */
static const char *skip_brackets(const char *at)
{
	const char opening = *at;
	const char closing = opening == '<' ? '>' : opening == '(' ? ')' : ']';

	for (size_t depth = 0; *at; at++) {
		if (*at == opening)
			depth++;
		else if (*at == closing && at[-1] != '-' && !--depth)
			return at + 1;
	}
	return NULL;
}

/* The length of "operator<<", "operator()" or "operator new[]" at the start of a text, or 0. */
static size_t operator_length(const char *text)
{
	if (!g_str_has_prefix(text, OPERATOR) || is_word_part(text[strlen(OPERATOR)]))
		return 0;

	const char *symbol = text + strlen(OPERATOR);

	if (g_str_has_prefix(symbol, "()"))
		return strlen(OPERATOR "()");
	if (*symbol == ' ')
		return strlen(OPERATOR) + strcspn(symbol, "(<");
	/* After another symbol, a < opens template arguments: operator+<char>. */
	return strlen(OPERATOR) + strspn(symbol, *symbol == '<' ? "<=>" : "+-*/%^&|~!=>,[]");
}

/* After the parameters, only an enclosed name goes on: f() const::{lambda()#1}::operator()(). */
static const char *skip_qualifiers(const char *at)
{
	static const char *const qualifiers[] = { " const", " volatile", " &&", " &" };

	for (size_t i = 0; i < G_N_ELEMENTS(qualifiers); i++)
		if (g_str_has_prefix(at, qualifiers[i]) && !is_word_part(at[strlen(qualifiers[i])]))
			at += strlen(qualifiers[i]);
	return at;
}

static bool append_shortened(GString *name, const char *at)
{
	while (at && *at && !g_str_has_prefix(at, " [clone ")) {
		const bool starts_word = !name->len || !is_word_part(name->str[name->len - 1]);
		const size_t kept = starts_word ? operator_length(at) : 0;

		if (kept) {
			g_string_append_len(name, at, kept);
			at += kept + g_str_has_prefix(at + kept, " <");
		} else if (g_str_has_prefix(at, JAVA_CONSTRUCTOR)) {
			g_string_append(name, JAVA_CONSTRUCTOR);
			at += strlen(JAVA_CONSTRUCTOR);
		} else if (g_str_has_prefix(at, ANONYMOUS)) {
			at += strlen(ANONYMOUS);
		} else if (*at == '(') {
			at = skip_brackets(at);
			at = at ? skip_qualifiers(at) : NULL;
		} else if (*at == '<' || g_str_has_prefix(at, "[abi:")) {
			at = skip_brackets(at);
			if (g_str_has_suffix(name->str, "::")) /* Rust's Vec::<T> */
				g_string_truncate(name, name->len - strlen("::"));
		} else if (*at++ == ' ') {
			g_string_truncate(name, 0); /* all so far was the return type */
		} else {
			g_string_append_c(name, at[-1]);
		}
	}
	return at && name->len;
}

/* Rust's <Type as Trait>::method becomes Type::method. */
static char *unwrap_impl(const char *function)
{
	const char *end = *function == '<' ? skip_brackets(function) : NULL;

	if (!end || !g_str_has_prefix(end, "::"))
		return g_strdup(function);

	const char *type_end = g_strrstr_len(function, end - function, " as ") ?: end - 1;

	return g_strdup_printf("%.*s%s", (int)(type_end - function - 1), function + 1, end);
}

static void cut_rust_hash(char *name)
{
	char *hash = g_strrstr(name, "::h");

	if (hash && strlen(hash) == strlen("::h") + 16 &&
	    strspn(hash + strlen("::h"), "0123456789abcdef") == 16)
		*hash = '\0';
}

static bool looks_demangled(const char *function)
{
	const char *bracket = strpbrk(function, "(<");

	/* Names from a JIT have paths in them, and hostile ones have anything. */
	if (strpbrk(function, "\";\\") || (strchr(function, '/') && !strstr(function, OPERATOR)))
		return false;
	return strstr(function, "::") || g_str_has_prefix(function, "decltype ") ||
	       (bracket && bracket > function &&
		(is_word_part(bracket[-1]) || bracket[-1] == ']')) ||
	       strstr(function, OPERATOR) || strstr(function, JAVA_CONSTRUCTOR "(");
}

/* V8's "JS:keep /srv/app.js:9:17" becomes "JS:keep app.js:9". */
static char *shorten_script_name(const char *function)
{
	const char *path = strstr(function, " /") ?: strstr(function, " file:///");
	const char *file = path ? strrchr(path, '/') + 1 : NULL;
	const char *column = file ? strrchr(file, ':') : NULL;

	if (!column || strchr(file, ':') == column)
		return g_strdup(function);
	return g_strdup_printf("%.*s %.*s", (int)(path - function), function, (int)(column - file),
			       file);
}

char *short_name(const char *function)
{
	static const char *const spellings[][2] = {
		{ "std::__cxx11::", "std::" },
		{ "std::__1::", "std::" },
		{ "std::__ndk1::", "std::" },
		{ "std::basic_string::basic_string", "std::string" },
		{ "std::basic_string::", "std::string::" },
	};

	if (g_str_has_prefix(function, "JS:"))
		return shorten_script_name(function);

	/* A name with parameters has no such suffix, and a path or a Java package may look like
	 * one. */
	g_autofree char *whole = g_strndup(
		function, strchr(function, ' ') ? strlen(function)
						: elf_length_without_clone_suffix(function));
	g_autofree char *unwrapped = unwrap_impl(whole);
	GString *name = g_string_new(NULL);

	if (!looks_demangled(whole) || !append_shortened(name, unwrapped))
		g_string_assign(name, whole);
	for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++)
		g_string_replace(name, spellings[i][0], spellings[i][1], 0);
	cut_rust_hash(name->str);
	return g_string_free(name, FALSE);
}
