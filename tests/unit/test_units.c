#include "unit.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

typedef struct error *parser(const char *text, uint64_t *amount);

static void expect(parser *parse, const char *text, uint64_t wanted)
{
	uint64_t amount = 0;

	assert_no_error(parse(text, &amount));
	assert_int_equal(amount, wanted);
}

static void expect_refused(parser *parse, const char *const *texts)
{
	for (uint64_t amount; *texts; texts++) {
		struct error *error = parse(*texts, &amount);

		assert_true(error && error->is_usage && strstr(error->message, *texts));
		error_free(error);
	}
}

static void sizes_as_people_type_them(void **state)
{
	(void)state;
	expect(parse_size, "4096", 4096);
	expect(parse_size, "64M", 64 * MIB);
	expect(parse_size, " 64 mb ", 64 * MIB);
	expect(parse_size, "1.5 GiB", 3 * GIB / 2);
	expect(parse_size, ".5k", 512);
	expect(parse_size, "1,048,576 bytes", MIB);
	expect_refused(parse_size, (const char *[]){ "", "M", "-1", "1,5G", "1.2.3", "5x", "1e9",
						     "0x10", "99999999999T", "1 2", NULL });
}

static void times_as_people_type_them(void **state)
{
	(void)state;
	expect(parse_duration, "30", 30 * NS_PER_S);
	expect(parse_duration, "250ms", 250 * NS_PER_MS);
	expect(parse_duration, "0.1 s", 100 * NS_PER_MS);
	expect(parse_duration, "1m30s", 90 * NS_PER_S);
	expect(parse_duration, "1h 5min", 3900 * NS_PER_S);
	expect_refused(parse_duration, (const char *[]){ "", "s", "-5s", "1:30", "5 fortnights",
							 "1 5s", "1h30", NULL });
}

static void counts_are_whole(void **state)
{
	(void)state;
	expect(parse_count, "1,500", 1500);
	expect(parse_count, "1.5k", 1500);
	expect_refused(parse_count, (const char *[]){ "1.5", "ten", "12,34", NULL });
}

static void amounts_as_people_read_them(void **state)
{
	(void)state;
	assert_string_equal(format_count(999).text, "999");
	assert_string_equal(format_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
	assert_string_equal(format_size(1023).text, "1023 B");
	assert_string_equal(format_size(1536).text, "1.5 KiB");
	assert_string_equal(format_size(MIB - 1).text, "1.0 MiB");
	assert_string_equal(format_size(UINT64_MAX).text, "16 EiB");
	assert_string_equal(format_duration(8400 * NS_PER_MS).text, "8.4 s");
	assert_string_equal(format_duration(119700 * NS_PER_MS).text, "2m00s");
	assert_string_equal(format_duration(3900 * NS_PER_S).text, "1h05m");
}

static void names_cannot_steer_a_terminal(void **state)
{
	g_autofree char *text = text_printable("a\033[2J\n\xc2\x9b\xff\xc3\xa9");

	(void)state;
	assert_string_equal(text, "a\\x1b[2J\\x0a\\x9b\xef\xbf\xbd\xc3\xa9");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes_as_people_type_them),
		cmocka_unit_test(times_as_people_type_them),
		cmocka_unit_test(counts_are_whole),
		cmocka_unit_test(amounts_as_people_read_them),
		cmocka_unit_test(names_cannot_steer_a_terminal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
