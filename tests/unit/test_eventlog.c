/* The expected bytes and texts are those that Android's liblog and ddmlib agreed with. */
#include "unit.h"

#include <string.h>

#include "base/clock.h"
#include "eventlog/dalvik.h"
#include "eventlog/decode.h"
#include "eventlog/record.h"

#define MADVISE_HEX "224e0000 0302 00 00200000 00 00100000"
#define GC_HEX                                                                          \
	"214e0000 0304 01 00c500316f6d6564 01 f4f6230009846480 01 80c61230087020c8 01 " \
	"0001302007880000"
#define LOCK_HEX                                                                        \
	"234e0000 0309 02 03000000 617070 00 01000000 02 04000000 6d61696e 00 fa000000" \
	"02 03000000 612e63 00 07000000 02 01000000 2d 00 09000000 00 32000000"

static struct payload from_hex(const char *hex)
{
	struct payload payload = { 0 };

	for (; *hex; hex++)
		if (*hex != ' ') {
			payload.bytes[payload.size++] =
				g_ascii_xdigit_value(hex[0]) << 4 | g_ascii_xdigit_value(hex[1]);
			hex++;
		}
	return payload;
}

static void assert_bytes(const void *bytes, size_t size, const char *hex)
{
	const struct payload expected = from_hex(hex);

	assert_int_equal(size, expected.size);
	assert_memory_equal(bytes, expected.bytes, size);
}

static void float12_rounds_as_dalvik_does(void **state G_GNUC_UNUSED)
{
	static const uint64_t cases[][3] = {
		{ 0, 0, 0 },
		{ 511, 0x1ff, 511 },
		{ 519, 0x220, 512 },
		{ 520, 0x221, 528 },
		{ 1000, 0x23f, 1008 },
		{ 8183, 0x3ff, 8176 },
		{ 8184, 0x420, 8192 },
		{ 65536, 0x500, 65536 },
		{ 1000000, 0x6f4, 999424 },
		{ 1179648, 0x720, 1179648 },
		{ INT32_MAX, 0xc80, UINT64_C(1) << 31 },
		{ UINT64_C(1) << 40, 0xfff, 137170518016 },
		{ UINT64_MAX, 0xfff, 137170518016 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		assert_int_equal(float12_encode(cases[i][0]), cases[i][1]);
		assert_int_equal(float12_decode(cases[i][1]), cases[i][2]);
	}
	for (uint64_t value = 1; value < UINT64_C(1) << 36; value += value / 997 + 1)
		assert_in_range(float12_decode(float12_encode(value)), value - value / 64,
				value + value / 63);
}

static void values_are_encoded(void **state G_GNUC_UNUSED)
{
	struct payload payload;

	payload_start(&payload, 42);
	payload_add_int(&payload, -2);
	assert_bytes(payload.bytes, payload.size, "2a000000 00 feffffff");

	payload_start(&payload, 0);
	payload_add_long(&payload, 72623859790382856);
	assert_bytes(payload.bytes, payload.size, "00000000 01 0807060504030201");

	payload_start(&payload, 42);
	payload_add_list(&payload, 2);
	payload_add_int(&payload, 1);
	payload_add_list(&payload, 1);
	payload_add_string(&payload, "a");
	assert_bytes(payload.bytes, payload.size, "2a000000 0302 00 01000000 0301 02 01000000 61");
}

static void a_long_string_is_cut_between_characters(void **state G_GNUC_UNUSED)
{
	g_autofree char *start = g_strnfill(MAX_PAYLOAD_STRING_BYTES - 1, 'a');
	g_autofree char *text = g_strconcat(start, "\u00e9 and more", NULL);
	struct payload cut;
	struct payload expected;

	payload_start(&cut, 1);
	payload_add_string(&cut, text);
	payload_start(&expected, 1);
	payload_add_string(&expected, start);
	assert_int_equal(cut.size, expected.size);
	assert_memory_equal(cut.bytes, expected.bytes, cut.size);
}

static void gc_info_is_packed(void **state G_GNUC_UNUSED)
{
	const struct gc_info info = { "demo1",
				      { 12, 65536, 100, 4194304, 16777216, 1000, 1000000, 2097152,
					1048576, 3145728, 300, 524288, 8388608, 1179648, 4096,
					256 } };
	struct payload payload;

	gc_info_encode(&info, &payload);
	assert_bytes(payload.bytes, payload.size, GC_HEX);
}

static void names_are_shortened_as_dalvik_does(void **state G_GNUC_UNUSED)
{
	static const char *const cases[][2] = {
		{ "com.android.launcher", "launc" },
		{ "com.android.mms", "d.mms" },
		{ "/system/bin/surfaceflinger --a.b", "surfa" },
		{ "/usr/bin/jq -n .", "in/jq" },
		{ "jq", "jq" },
		{ "\xc3\xa9t", "??t" },
		{ "", "" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		struct gc_info info;

		gc_info_set_name(&info, cases[i][0]);
		assert_string_equal(info.name, cases[i][1]);
	}
}

static void a_record_has_logcats_header(void **state G_GNUC_UNUSED)
{
	const struct payload payload = from_hex(MADVISE_HEX);
	const struct record_origin origin = { 1700000000 * NS_PER_S + 500 * NS_PER_MS, 1234, 1235 };
	g_autofree char *bytes = NULL;
	size_t size;
	FILE *stream = open_memstream(&bytes, &size);

	record_write(origin, &payload, stream);
	fclose(stream);
	assert_bytes(bytes, size,
		     "1000 1c00 d2040000 d3040000 00f15365 0065cd1d 02000000 00000000" MADVISE_HEX);
}

static void assert_described(const char *hex, bool raw, bool is_whole, const char *expected)
{
	const struct payload payload = from_hex(hex);
	g_autoptr(GString) text = g_string_new(NULL);

	assert_int_equal(payload_describe(payload.bytes, payload.size, raw, text), is_whole);
	assert_string_equal(text->str, expected);
}

static void payloads_are_printed_as_logcat_does(void **state G_GNUC_UNUSED)
{
	static const char *const cases[][2] = {
		{ "2a000000 00 feffffff", "[42] -2" },
		{ "2a000000 00 feffffff 0a", "[42] -2" },
		{ "00000000 01 0807060504030201", "[0] 72623859790382856" },
		{ "2a000000 02 02000000 6869", "[42] hi" },
		{ "2a000000 02 04000000 1b006100", "[42] \\x1b\\x00a\\x00" },
		{ "2a000000 04 0000c03f", "[42] 1.500000" },
		{ "2a000000 0302 00 01000000 0301 02 01000000 61", "[42] [1,[a]]" },
		{ MADVISE_HEX, "[20002] [8192,4096]" },
		{ LOCK_HEX, "[20003] [app,1,main,250,a.c,7,-,9,50]" },
		{ GC_HEX, "[20001] [7234308700771501312,-9195079364991781132,-4026094886400637312,"
			  "149564186165504]" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
		assert_described(cases[i][0], true, true, cases[i][1]);
}

static void known_events_have_their_fields_named(void **state G_GNUC_UNUSED)
{
	assert_described(MADVISE_HEX, false, true, "dvm_gc_madvise_info total=8192 zygote=4096");
	assert_described(
		LOCK_HEX, false, true,
		"dvm_lock_sample process=app main=1 thread=main time_ms=250 file=a.c line=7 "
		"owner_file=- owner_line=9 sample_percent=50");
	assert_described(
		GC_HEX, false, true,
		"dvm_gc_info process=demo1 gc_time_ms=12 freed_bytes=65536 freed_objects=100 "
		"footprint=4194304 hard_limit=16777216 live_objects=1008 live_bytes=999424 "
		"soft_limit=2097152 zygote_footprint=1048576 zygote_hard_limit=3145728 "
		"zygote_live_objects=300 zygote_live_bytes=524288 malloc_footprint=8388608 "
		"uordblks=1179648 external_limit=4096 external_bytes=256");
	assert_described("224e0000 0301 00 07000000", false, true, "[20002] [7]");
}

static void damage_is_told_after_what_could_be_read(void **state G_GNUC_UNUSED)
{
	assert_described("2a00", false, false, "");
	assert_described("2a000000 02 ffffffff 6869", false, false, "[42] hi");
	assert_described("2a000000 05", false, false, "[42] ");
	assert_described("2a000000 00 01000000 00", false, false, "[42] 1");
	assert_described("224e0000 0302 00 00200000 00 00", false, false, "[20002] [8192,");
	assert_described("2a000000 0301 0301 0301 0301 0301 0301 0301 0301 0300", false, false,
			 "[42] [[[[[[[[");
}

static void mangled_records_give_printable_text_or_an_error(void **state G_GNUC_UNUSED)
{
	const struct payload seeds[] = { from_hex(GC_HEX), from_hex(LOCK_HEX) };
	g_autoptr(GRand) random = g_rand_new_with_seed(20001);
	int described = 0;

	for (int round = 0; round < 20000; round++) {
		g_autofree char *bytes = NULL;
		size_t size;
		FILE *stream = open_memstream(&bytes, &size);

		record_write((struct record_origin){ 0 }, &seeds[round % 2], stream);
		fclose(stream);
		for (int change = g_rand_int_range(random, 1, 5); change; change--)
			bytes[g_rand_int(random) % size] =
				g_rand_int(random) % (round % 3 ? 5 : 256);

		struct record record;
		uint64_t offset = 0;
		bool at_end;

		stream = fmemopen(bytes, size, "r");
		if (!failed(record_read(stream, &offset, &record, &at_end))) {
			g_autofree uint8_t *exact = g_memdup2(record.payload, record.size);
			g_autoptr(GString) text = g_string_new(NULL);

			described += payload_describe(exact, record.size, false, text);
			assert_true(g_utf8_validate_len(text->str, text->len, NULL));
			assert_null(strpbrk(text->str, "\x1b\n\r"));
		}
		fclose(stream);
	}
	assert_in_range(described, 1000, 19000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(float12_rounds_as_dalvik_does),
		cmocka_unit_test(values_are_encoded),
		cmocka_unit_test(a_long_string_is_cut_between_characters),
		cmocka_unit_test(gc_info_is_packed),
		cmocka_unit_test(names_are_shortened_as_dalvik_does),
		cmocka_unit_test(a_record_has_logcats_header),
		cmocka_unit_test(payloads_are_printed_as_logcat_does),
		cmocka_unit_test(known_events_have_their_fields_named),
		cmocka_unit_test(damage_is_told_after_what_could_be_read),
		cmocka_unit_test(mangled_records_give_printable_text_or_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
