#include "bench/symbol_cases.h"

#include <errno.h>
#include <glob.h>
#include <regex.h>

#include "base/log.h"
#include "bench/symbol_picks.h"
#include "bench/unpack.h"
#include "unwind/cfi.h"

#define REPEATS 15

static const struct android_file {
	const char *name;
	const char *case_suffix;
	bool is_optional; /* it is not among the original eight cases */
	struct picks picks;
} android_files[] = {
	{ "libart_arm.so",
	  "",
	  false,
	  { { 0x22b2bc, 0xd5d30, 0x1312e8, 0x13582e, 0x1389c8 }, 5, true, 0x35a31c } },
	{ "boot_arm.oat",
	  "_from_sorted",
	  false,
	  { { 0x138638, 0x84350, 0x14df18, 0x1f3a38, 0x1f3ca8 }, 5, true, 0x17c354 } },
	{ "libpac.so",
	  "_libpac",
	  true,
	  { { 0x202aec, 0x23e74c, 0xd000c, 0x201b10, 0x183060 }, 5, true, 0x205e8e } },
};

/* One file, while its cases are added. */
struct subject {
	struct symbol_suite *suite;
	const char *file;
	const char *path;
	const char *case_suffix;
};

static void case_free(void *pointer)
{
	struct symbol_case *symbol_case = pointer;

	g_free(symbol_case->name);
	g_free(symbol_case->file);
	g_free(symbol_case->path);
	g_array_unref(symbol_case->addresses);
	g_free(symbol_case);
}

struct symbol_suite *symbol_suite_new(void)
{
	struct symbol_suite *suite = g_new(struct symbol_suite, 1);

	suite->cases = g_ptr_array_new_with_free_func(case_free);
	suite->unpacked = g_array_new(FALSE, FALSE, sizeof(int));
	g_array_set_clear_func(suite->unpacked, (GDestroyNotify)close_fd);
	return suite;
}

void symbol_suite_free(struct symbol_suite *suite)
{
	if (!suite)
		return;
	g_ptr_array_unref(suite->cases);
	g_array_unref(suite->unpacked);
	g_free(suite);
}

static struct symbol_case *add_case(const struct subject *subject, const char *stem,
				    enum expectation expectation, const uint64_t *addresses,
				    size_t count)
{
	struct symbol_case *added = g_new(struct symbol_case, 1);

	*added = (struct symbol_case){
		.name = g_strconcat("BM_", stem, subject->case_suffix, NULL),
		.file = g_strdup(subject->file),
		.path = g_strdup(subject->path),
		.addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
		.expectation = expectation,
	};
	g_array_append_vals(added->addresses, addresses, count);
	g_ptr_array_add(subject->suite->cases, added);
	return added;
}

static void add_patterns(const struct subject *subject, const struct picks *picks)
{
	const uint64_t zero = 0;
	uint64_t repeated[REPEATS];

	for (size_t i = 0; i < REPEATS; i++)
		repeated[i] = picks->hits[0];
	if (picks->zero_misses)
		add_case(subject, "symbol_not_present", EXPECT_MISSES, &zero, 1);
	if (picks->hit_count) {
		add_case(subject, "symbol_find_single", EXPECT_HITS, picks->hits, 1);
		add_case(subject, "symbol_find_single_many_times", EXPECT_HITS, repeated, REPEATS);
		add_case(subject, "symbol_find_multiple", EXPECT_HITS, picks->hits,
			 picks->hit_count);
	}
	if (picks->gap)
		add_case(subject, "symbol_miss_in_text", EXPECT_MISSES, &picks->gap, 1);
}

/* Sets *path to where the unpacked bytes are, and opens them. */
static struct error *open_subject(struct symbol_suite *suite, const char *file, char **path,
				  struct elf_file **elf)
{
	int fd;

	TRY(unpack_to_memory(file, &fd));
	if (fd < 0) {
		*path = g_strdup(file);
		return elf_file_open(file, elf);
	}
	g_array_append_val(suite->unpacked, fd);
	*path = g_strdup_printf("/proc/self/fd/%d", fd);
	return elf_file_adopt(dup(fd), 0, file, elf);
}

/* The folder may hold the files, or be a checkout of libunwindstack or of its repository. */
static char *find_android_file(const char *folder, const char *name)
{
	static const char *const places[] = { "", "benchmarks/files", "tests/files",
					      "libunwindstack/benchmarks/files",
					      "libunwindstack/tests/files" };
	static const char *const endings[] = { "", ".gz", ".xz" };

	for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
		for (size_t j = 0; j < G_N_ELEMENTS(endings); j++) {
			g_autofree char *whole_name = g_strconcat(name, endings[j], NULL);
			g_autofree char *path =
				g_build_filename(folder, places[i], whole_name, NULL);

			if (access(path, F_OK) == 0)
				return g_steal_pointer(&path);
		}
	}
	return NULL;
}

struct error *symbol_suite_add_android(struct symbol_suite *suite, const char *folder)
{
	if (access(folder, R_OK))
		return error_errno(errno, "cannot read %s", folder);
	for (size_t i = 0; i < G_N_ELEMENTS(android_files); i++) {
		const struct android_file *known = &android_files[i];
		g_autofree char *file = find_android_file(folder, known->name);
		g_autofree char *path = NULL;
		AUTO(elf_file) *elf = NULL;

		if (!file && known->is_optional) {
			log_notice("%s has no %s, so its cases are left out", folder, known->name);
			continue;
		}
		if (!file)
			return error_hint(error_new("%s has no %s", folder, known->name),
					  "it is in AOSP's platform/system/unwinding, under "
					  "libunwindstack/benchmarks/files or tests/files");
		TRY(open_subject(suite, file, &path, &elf));
		add_patterns(&(struct subject){ suite, file, path, known->case_suffix },
			     &known->picks);
	}
	return NULL;
}

static void add_unwind_case(const struct subject *subject, struct elf_file *elf,
			    const struct picks *picks)
{
	AUTO(cfi) *cfi = cfi_open(elf);

	for (size_t i = 0; i < picks->hit_count; i++) {
		if (cfi_rule(cfi, picks->hits[i]).kind != RULE_PLAIN)
			continue;
		add_case(subject, "cfi_cold_lookup", EXPECT_HITS, &picks->hits[i], 1)->kind =
			LOOKUP_UNWIND_RULE;
		return;
	}
}

struct error *symbol_suite_add_file(struct symbol_suite *suite, const char *file,
				    const GArray *addresses)
{
	g_autofree char *name = g_path_get_basename(file);
	g_autofree char *suffix = g_strconcat("/", name, NULL);
	g_autofree char *path = NULL;
	AUTO(elf_file) *elf = NULL;

	TRY(open_subject(suite, file, &path, &elf));

	const struct subject subject = { suite, file, path, suffix };

	if (addresses) {
		add_case(&subject, "symbol_addresses", EXPECT_ANYTHING,
			 (const uint64_t *)addresses->data, addresses->len);
		return NULL;
	}

	const struct picks picks = pick_addresses(elf);

	if (!picks.hit_count)
		log_notice("%s names no functions, so only a miss is timed", file);
	add_patterns(&subject, &picks);
	add_unwind_case(&subject, elf, &picks);
	return NULL;
}

struct error *symbol_suite_add_machine(struct symbol_suite *suite)
{
	/* A small, a middling and a large library; of each, the last match. */
	static const char *const patterns[] = {
		"{/lib/ld-musl-*.so.1,/system/lib64/libc.so,/{,usr/}lib{,64,/*-linux-*}/libc.so.6}",
		"{/system/lib64/libc++.so,/usr/lib{,64,/*-linux-*}/libstdc++.so.6}",
		"{/apex/com.android.art/lib64/libart.so,/usr/lib{,64,/*-linux-*}/libLLVM*.so.*}",
	};
	const guint count_before = suite->cases->len;

	for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++) {
		glob_t found;

		if (glob(patterns[i], GLOB_BRACE, NULL, &found) != 0)
			continue;
		error_log_debug(
			symbol_suite_add_file(suite, found.gl_pathv[found.gl_pathc - 1], NULL));
		globfree(&found);
	}
	if (suite->cases->len == count_before)
		return error_hint(error_new("found no library on this machine to measure"),
				  "name an ELF file: heaptap bench FILE");
	return NULL;
}

struct error *symbol_suite_filter(struct symbol_suite *suite, const char *pattern)
{
	regex_t filter;
	const int status = regcomp(&filter, pattern, REG_EXTENDED | REG_NOSUB);

	if (status) {
		char cause[128];

		regerror(status, &filter, cause, sizeof(cause));
		return error_usage("the filter '%s' is not a regular expression: %s", pattern,
				   cause);
	}
	for (guint i = suite->cases->len; i--;) {
		const struct symbol_case *symbol_case = suite->cases->pdata[i];

		if (regexec(&filter, symbol_case->name, 0, NULL, 0) != 0)
			g_ptr_array_remove_index(suite->cases, i);
	}
	regfree(&filter);
	if (!suite->cases->len)
		return error_hint(error_usage("no case matches the filter '%s'", pattern),
				  "--list shows their names");
	return NULL;
}
