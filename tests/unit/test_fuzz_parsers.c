/* Seeded noise for the small parsers. The larger ones are fuzzed beside their other tests. */
#include "unit.h"

#include <fcntl.h>
#include <minizip/zip.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/cleanup.h"
#include "cli/addresses.h"
#include "elf/symbols/symbols.h"
#include "memory/smaps.h"
#include "report/view/suppressions.h"
#include "target/apk.h"
#include "target/process.h"

#define ROUNDS 2000

/* Overwrites, repeats or drops a few pieces, and sometimes the end. */
static GString *mutated(GRand *random, const char *sample, size_t size)
{
	GString *bytes = g_string_new_len(sample, size);

	for (int changes = g_rand_int_range(random, 1, 5); changes && bytes->len; changes--) {
		const size_t at = g_rand_int(random) % bytes->len;
		const size_t from = g_rand_int(random) % size;
		const size_t length = g_rand_int_range(random, 1, 9);
		const int kind = g_rand_int_range(random, 0, 10);

		if (kind < 5)
			bytes->str[at] = (char)g_rand_int(random);
		else if (kind < 7)
			g_string_insert_len(bytes, at, sample + from, MIN(length, size - from));
		else if (kind < 9)
			g_string_erase(bytes, at, MIN(length, bytes->len - at));
		else
			g_string_truncate(bytes, at);
	}
	return bytes;
}

/* In memory of just that size, so that ASan sees a read past its end. */
static char *mutated_text(GRand *random, const char *sample)
{
	g_autoptr(GString) bytes = mutated(random, sample, strlen(sample));

	return g_strdup(bytes->str);
}

static int file_of(const GString *bytes)
{
	const int fd = memfd_create("noise", MFD_CLOEXEC);

	assert_int_equal(write(fd, bytes->str, bytes->len), bytes->len);
	return fd;
}

static char *path_of(int fd)
{
	return g_strdup_printf("/proc/self/fd/%d", fd);
}

static void lines_of_maps(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	unsigned parsed = 0;

	for (int round = 0; round < ROUNDS; round++) {
		g_autofree char *line =
			mutated_text(random, "7f00-8000 r-xp 00026000 fe:01 12   /a b (deleted)\n");
		struct mapping mapping;

		if (mapping_parse(line, &mapping)) {
			assert_null(strchr(mapping.name, '\n'));
			parsed++;
		}
	}
	assert_in_range(parsed, 1, ROUNDS - 1);
}

/* The kernel writes the rest of status, stat and smaps; a process chooses only the names. */
static void a_process_name_changes_no_other_field(G_GNUC_UNUSED void **state)
{
	static const char *const samples[] = { "\nUid:\t7\nPPid:\t7", ") R 7 7 (",
					       "\\\n\\\nTgid:7" };
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	const uint64_t start_time = process_stat_field(getpid(), STAT_START_TIME);

	for (size_t round = 0; round < ROUNDS / 4; round++) {
		g_autofree char *name =
			mutated_text(random, samples[round % G_N_ELEMENTS(samples)]);
		struct process_status status;

		assert_int_equal(prctl(PR_SET_NAME, name), 0);
		assert_no_error(process_read_status(getpid(), &status));
		assert_int_equal(status.pid, getpid());
		assert_int_equal(status.parent, getppid());
		assert_int_equal(status.uid, geteuid());
		assert_int_equal(process_stat_field(getpid(), STAT_START_TIME), start_time);
	}
}

static void a_file_name_changes_no_figure_of_smaps(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	const size_t page_bytes = getpagesize();
	char *pages[200];
	struct smaps smaps;

	for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
		g_autofree char *name =
			mutated_text(random, "\nRss: 999 kB\n0-ffffffffffff rw-p 0 0:0 0 [heap]\n");
		AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC);

		assert_int_equal(ftruncate(fd, page_bytes), 0);
		pages[i] = mmap(NULL, page_bytes, PROT_WRITE, MAP_SHARED, fd, 0);
		*pages[i] = 1;
	}

	AUTO_CLOSE int pagemap = process_open(getpid(), "pagemap", O_RDONLY);
	struct process_status status;

	assert_no_error(process_read_status(getpid(), &status));
	assert_no_error(smaps_read(&status, pagemap, &smaps));
	for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
		const struct area *area = smaps_find(&smaps, (uintptr_t)pages[i]);

		assert_int_equal(area->mapping.start, (uintptr_t)pages[i]);
		assert_int_equal(area->usage.rss_bytes, page_bytes);
		munmap(pages[i], page_bytes);
	}
	smaps_clear(&smaps);
}

static char *small_apk(const char *contents, size_t *size)
{
	AUTO_CLOSE int fd = memfd_create("apk", MFD_CLOEXEC);
	g_autofree char *path = path_of(fd);
	zipFile zip = zipOpen64(path, APPEND_STATUS_CREATE);
	char *bytes;

	for (int method = Z_DEFLATED; method >= 0; method -= Z_DEFLATED) {
		zipOpenNewFileInZip(zip, "lib/a.so", NULL, NULL, 0, NULL, 0, NULL, method, 1);
		zipWriteInFileInZip(zip, contents, strlen(contents));
		zipCloseFileInZip(zip);
	}
	assert_int_equal(zipClose(zip, NULL), ZIP_OK);
	assert_true(g_file_get_contents(path, &bytes, size, NULL));
	return bytes;
}

static void apks(G_GNUC_UNUSED void **state)
{
	static const char contents[] = "aaaaaaaaaaaaaaaaaaaaaaaa";
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	size_t size, found = 0;
	g_autofree char *apk = small_apk(contents, &size);
	const uint64_t offset = (char *)memmem(apk, size, contents, strlen(contents)) - apk;

	for (int round = 0; round < ROUNDS; round++) {
		g_autoptr(GString) bytes = mutated(random, apk, size);
		AUTO_CLOSE int fd = file_of(bytes);
		uint64_t start = 0;
		g_autofree char *member = apk_member_at(fd, offset, &start);

		assert_true(start <= offset);
		found += member != NULL;
	}
	assert_in_range(found, 1, ROUNDS - 1);
}

static void suppressions(G_GNUC_UNUSED void **state)
{
	static const char sample[] = "\xef\xbb\xbf# why\r\nleak:^a*{b#1}$ # c\nleak:^$\nleak:é?\n";
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	unsigned loaded = 0;

	for (int round = 0; round < ROUNDS; round++) {
		g_autoptr(GString) bytes = mutated(random, sample, strlen(sample));
		AUTO_CLOSE int fd = file_of(bytes);
		g_autofree char *path = path_of(fd);
		g_autoptr(GPtrArray) rules = suppressions_new();

		loaded += !failed(suppressions_load(path, rules));
		suppressions_match(rules, "aé{b#1}");
	}
	assert_in_range(loaded, 1, ROUNDS - 1);
}

static void typed_addresses(G_GNUC_UNUSED void **state)
{
	static const char sample[] = "\xef\xbb\xbf"
				     "0x1a, 0XFFFFFFFFFFFFFFFF\r\n0 0x2";
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	unsigned parsed = 0;

	for (int round = 0; round < ROUNDS; round++) {
		g_autoptr(GString) bytes = mutated(random, sample, strlen(sample));
		g_autofree char *unended = g_memdup2(bytes->str, bytes->len ?: 1);
		g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));

		parsed += !failed(parse_addresses(unended, bytes->len, addresses));
		assert_true(addresses->len <= (bytes->len + 1) / 2);
	}
	assert_in_range(parsed, 1, ROUNDS - 1);
}

static void mangled_names(G_GNUC_UNUSED void **state)
{
	static const char *const samples[] = {
		"_ZNSt6vectorIiSaIiEE12emplace_backIJRKiEEERiDpOT_@@V1",
		"_RINvCsaFGhash_1a1bFG_RL0_hEuNtB2_u8gdel_5qaE",
		"_ZN4core3fmt5write17h0123456789abcdefE",
		"_RNvC021has_an_unnamed_crate_",
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	unsigned demangled = 0;

	for (size_t round = 0; round < ROUNDS; round++) {
		g_autofree char *name =
			mutated_text(random, samples[round % G_N_ELEMENTS(samples)]);
		g_autofree char *readable = elf_demangle(name);

		demangled += !g_str_equal(name, readable);
	}
	assert_in_range(demangled, 1, ROUNDS - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lines_of_maps),
		cmocka_unit_test(a_process_name_changes_no_other_field),
		cmocka_unit_test(a_file_name_changes_no_figure_of_smaps),
		cmocka_unit_test(apks),
		cmocka_unit_test(suppressions),
		cmocka_unit_test(typed_addresses),
		cmocka_unit_test(mangled_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
