#include "unit.h"

#include "report/view/short_name.h"
#include "report/view/wrappers.h"

static void names_lose_their_noise(void **state G_GNUC_UNUSED)
{
	static const char *const cases[][2] = {
		{ "parse", "parse" },
		{ "parse.constprop.0.isra.0", "parse" },
		{ "parse.cold", "parse" },
		{ "main.partition", "main.partition" },
		{ "main.part", "main.part" },
		{ "store.cold.Load", "store.cold.Load" },
		{ "void shop.part.Stock.cold(int)", "shop.part.Stock.cold" },
		{ "main.(*Table).grow", "main.(*Table).grow" },
		{ "long java.util.zip.Inflater.init(boolean)", "java.util.zip.Inflater.init" },
		{ "void java.util.zip.Inflater.<init>(boolean)", "java.util.zip.Inflater.<init>" },
		{ "grow(int) [clone .cold]", "grow" },
		{ "Cache::get(std::string const&) const &&", "Cache::get" },
		{ "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int "
		  "const&>(int*)",
		  "std::vector::_M_realloc_insert" },
		{ "std::pair<int, char const*> const& pick<int>(void (*)(int))", "pick" },
		{ "decltype (({parm#1}->size)()) count<Rows>(Rows*)", "count" },
		{ "(anonymous namespace)::Lexer::name[abi:cxx11]()", "Lexer::name" },
		{ "run(int) const::{lambda(auto:1&)#2}::operator()(int&) const",
		  "run::{lambda#2}::operator()" },
		{ "std::__cxx11::basic_string<char>::append(char const*)", "std::string::append" },
		{ "operator new[](unsigned long)", "operator new[]" },
		{ "std::ostream& std::operator<< <char>(std::ostream&, char)", "std::operator<<" },
		{ "S<char> std::operator+<char, A<char> >(S<char>&&, char)", "std::operator+" },
		{ "std::_Base<main()::<lambda()> >::_M_create<main()::<lambda()> >",
		  "std::_Base::_M_create" },
		{ "Key::operator<(Key const&) const", "Key::operator<" },
		{ "Handle<int>::operator->()", "Handle::operator->" },
		{ "Table<int>::operator[](int)", "Table::operator[]" },
		{ "Name::operator char const*() const", "Name::operator char const*" },
		{ "cooperator::operators(int)", "cooperator::operators" },
		{ "non-virtual thunk to Sink::write(char)", "Sink::write" },
		{ "alloc::raw_vec::RawVec<T,A>::grow_one::h0123456789abcdef",
		  "alloc::raw_vec::RawVec::grow_one" },
		{ "<alloc::string::String as core::clone::Clone>::clone",
		  "alloc::string::String::clone" },
		{ "<alloc::vec::Vec<fn() -> u8>>::push::<u8>", "alloc::vec::Vec::push" },
		{ "<&str as app::Render>::render", "&str::render" },
		{ "JS:handle /srv/app.js:10:3", "JS:handle app.js:10" },
		{ "JS:from node:internal/buffer:9:1", "JS:from node:internal/buffer:9:1" },
		{ "long Main.fib(int)", "Main.fib" },
		{ "broken::name<(", "broken::name<(" },
		{ "<script>alert(1)</script>", "<script>alert(1)</script>" },
		{ "", "" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *name = short_name(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
	}
}

static void no_name_shortens_to_nothing(void **state G_GNUC_UNUSED)
{
	static const char *const pieces[] = { "a",  "::",	"<",	">",	  "(",	   ")",
					      " ",  "operator", " as ", " const", "[abi:", "]",
					      "->", ".cold",	"::h",	"\xff" };
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int round = 0; round < 50000; round++) {
		g_autoptr(GString) text = g_string_new(NULL);

		for (int length = g_rand_int_range(random, 1, 9); length; length--)
			g_string_append(text,
					pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);

		/* With no spare bytes behind it, so that ASan sees any overrun. */
		g_autofree char *function = g_strdup(text->str);
		g_autofree char *name = short_name(function);

		assert_in_range(strlen(name), 1, text->len);
	}
}

static void wrappers_are_told_from_their_callers(void **state G_GNUC_UNUSED)
{
	static const char *const wrappers[] = {
		"xmalloc",
		"g_malloc0_n",
		"sqlite3MemMalloc",
		"PyMem_RawCalloc",
		"ztrymalloc_usable",
		"zcalloc_num",
		"operator new[]",
		"Node::operator new",
		"std::vector::reserve",
		"__rust_alloc_zeroed",
	};
	static const char *const callers[] = { "leaky_malloc", "malloc_test", "allocate",
					       "stdio::open", "main" };

	for (size_t i = 0; i < G_N_ELEMENTS(wrappers); i++)
		assert_true(function_is_wrapper(wrappers[i]));
	for (size_t i = 0; i < G_N_ELEMENTS(callers); i++)
		assert_false(function_is_wrapper(callers[i]));
	assert_true(path_is_wrapper("/lib/x86_64-linux-gnu/libc.so.6"));
	assert_true(path_is_wrapper("/usr/include/c++/12/bits/new_allocator.h"));
	assert_false(path_is_wrapper("/lib/libcurl.so.4"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_lose_their_noise),
		cmocka_unit_test(no_name_shortens_to_nothing),
		cmocka_unit_test(wrappers_are_told_from_their_callers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
