/* Which code is at an address: by mappings over time, and by a JIT's perf map. */
#include "unit.h"

#include <fcntl.h>

#include "naming/perf_map.h"
#include "stacks/code_map.h"

enum {
	PAGES = 40,
	CHANGES = 300,
};

static void mappings_change_at_their_time(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	struct code_map *map = code_map_new();
	struct code_mapping changes[CHANGES];
	const struct code_mapping *owners[PAGES] = { 0 };
	struct object objects[2];

	for (unsigned time = CHANGES; time-- > 0;) {
		const gint32 start = g_rand_int_range(random, 0, PAGES);
		const gint32 end = g_rand_int_range(random, start, MIN(start + 9, PAGES)) + 1;

		changes[time] = (struct code_mapping){
			.start = start, .end = end, .bias = time % 5, .object = &objects[time % 2]
		};
		code_map_announce(map, time, &changes[time]);
		code_map_announce(map, time, &changes[time]);
	}
	for (unsigned time = 0; time < CHANGES; time++) {
		assert_int_equal(code_map_next_change_ns(map), time);
		code_map_advance(map, time);
		for (uint64_t page = changes[time].start; page < changes[time].end; page++)
			owners[page] = &changes[time];
		for (uint64_t page = 0; page < PAGES; page++) {
			const struct code_mapping *found = code_map_find(map, page);

			assert_int_equal(!found, !owners[page]);
			assert_true(!found || !owners[page] ||
				    (found->object == owners[page]->object &&
				     found->bias == owners[page]->bias));
		}
	}
	code_map_free(map);
}

static struct {
	struct target_root *root;
	struct perf_map *map;
	int fd;
} own;

static void append(const char *text)
{
	assert_int_equal(write(own.fd, text, strlen(text)), strlen(text));
	perf_map_update(own.map);
}

static int open_perf_map(G_GNUC_UNUSED void **state)
{
	g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", getpid());

	own.fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW, 0600);
	assert_no_error(target_root_open(getpid(), &own.root));
	own.map = perf_map_new(own.root, getpid());
	append("\n");
	return unlink(path);
}

static int close_perf_map(G_GNUC_UNUSED void **state)
{
	perf_map_free(own.map);
	target_root_unref(own.root);
	return close(own.fd);
}

static void a_perf_map_is_read_as_it_grows(G_GNUC_UNUSED void **state)
{
	g_autofree char *endless = g_strnfill(200000, 'a');

	append("1000 100 old\n\njunk\n0x2000 0x10 void Java.style(int) \r\n3000 10 hal");
	assert_string_equal(perf_map_name(own.map, 0x10ff), "old");
	assert_null(perf_map_name(own.map, 0x1100));
	assert_string_equal(perf_map_name(own.map, 0x2000), "void Java.style(int)");
	assert_null(perf_map_name(own.map, 0x3000));

	append("f and half\n");
	append(endless);
	append(" 10 too long\nffffffffffffffff 10 wraps\n1080 10 young\n");
	assert_string_equal(perf_map_name(own.map, 0x3000), "half and half");
	assert_string_equal(perf_map_name(own.map, 0x1080), "young");
	assert_null(perf_map_name(own.map, 0x1000));

	assert_int_equal(ftruncate(own.fd, 0), 0);
	append("1000 1 anew\n");
	assert_string_equal(perf_map_name(own.map, 0x1000), "anew");
	assert_null(perf_map_name(own.map, 0x3000));

	assert_int_equal(ftruncate(own.fd, 0), 0);
	append("1000 1 written anew, and longer\n");
	assert_string_equal(perf_map_name(own.map, 0x1000), "written anew, and longer");

	assert_int_equal(ftruncate(own.fd, INT64_C(1) << 40), 0);
	append("\n5000 1 after a terabyte\n");
	assert_string_equal(perf_map_name(own.map, 0x5000), "after a terabyte");
	assert_null(perf_map_name(own.map, 0x1000));
}

static void junk_in_a_perf_map_spoils_no_later_line(G_GNUC_UNUSED void **state)
{
	static const char alphabet[] = "0011f8ffx-  \t\r\n\n\xff\x1bz";
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (unsigned round = 0; round < 300; round++) {
		char junk[1000];
		const size_t size = g_rand_int_range(random, 0, sizeof(junk));

		for (size_t i = 0; i < size; i++)
			junk[i] = alphabet[g_rand_int_range(random, 0, sizeof(alphabet))];
		if (round % 50 == 0)
			assert_int_equal(ftruncate(own.fd, 0), 0);
		assert_int_equal(write(own.fd, junk, size), size);
		perf_map_update(own.map);
		append("\n100 10 sound\n");
		assert_string_equal(perf_map_name(own.map, 0x108), "sound");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(mappings_change_at_their_time),
		cmocka_unit_test_setup_teardown(a_perf_map_is_read_as_it_grows, open_perf_map,
						close_perf_map),
		cmocka_unit_test_setup_teardown(junk_in_a_perf_map_spoils_no_later_line,
						open_perf_map, close_perf_map),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
