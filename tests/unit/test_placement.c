/* The allocators that are found in Debian's libraries, and the probes planned for them. */
#include "unit.h"

#include <sys/mman.h>

#include "engine/bpf/probes/placement.h"

#define LIBRARIES "/usr/lib/x86_64-linux-gnu/"
#define ARM64_LIBRARIES "/usr/aarch64-linux-gnu/lib/"

static const struct library {
	const char *path;
	enum allocator allocator;
	bool is_loader;
} libraries[] = {
	{ LIBRARIES "libc.so.6", ALLOCATOR_GLIBC, false },
	{ ARM64_LIBRARIES "libc.so.6", ALLOCATOR_GLIBC, false },
	{ "/lib/ld-musl-x86_64.so.1", ALLOCATOR_MUSL, true },
	{ LIBRARIES "libjemalloc.so.2", ALLOCATOR_JEMALLOC, false },
	{ LIBRARIES "libtcmalloc_minimal.so.4", ALLOCATOR_TCMALLOC, false },
	{ LIBRARIES "libmimalloc.so.2", ALLOCATOR_MIMALLOC, false },
	{ LIBRARIES "libasan.so.8", ALLOCATOR_SANITIZER, false },
	{ LIBRARIES "ld-linux-x86-64.so.2", ALLOCATOR_NONE, true },
	{ ARM64_LIBRARIES "ld-linux-aarch64.so.1", ALLOCATOR_NONE, true },
	/* These only wrap an allocator. */
	{ LIBRARIES "libstdc++.so.6", ALLOCATOR_NONE, false },
	{ LIBRARIES "libglib-2.0.so.0", ALLOCATOR_NONE, false },
	{ LIBRARIES "libdw.so.1", ALLOCATOR_NONE, false },
	{ "/bin/bash", ALLOCATOR_NONE, false },
};

struct planned {
	struct object object;
	GArray *sites;
};

static void planned_free(struct planned *planned)
{
	g_array_unref(planned->sites);
	object_traits_free(planned->object.traits);
	elf_file_close(planned->object.elf);
	g_free(planned);
}

DEFINE_AUTO(planned, planned_free)

static struct planned *plan(const char *path, bool return_probes_are_safe)
{
	struct planned *planned = g_new0(struct planned, 1);
	unsigned unplaced;

	assert_no_error(elf_file_open(path, &planned->object.elf));
	planned->sites = placement_plan(&planned->object, return_probes_are_safe, &unplaced);
	assert_int_equal(unplaced, 0);
	return planned;
}

static const struct probe_site *site_at(const struct planned *planned, guint index)
{
	return &g_array_index(planned->sites, struct probe_site, index);
}

static const struct probe_site *find(const struct planned *planned, const char *function,
				     bool is_ret)
{
	for (guint i = 0; i < planned->sites->len; i++)
		if (g_str_equal(site_at(planned, i)->function, function) &&
		    (site_at(planned, i)->shape.action == CALL_RET) == is_ret)
			return site_at(planned, i);
	return NULL;
}

static void each_library_is_known_for_what_it_is(G_GNUC_UNUSED void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
		const struct library *library = &libraries[i];
		AUTO(planned) *planned = plan(library->path, true);
		const struct object_traits *traits = planned->object.traits;

		assert_int_equal(traits->exported_malloc, library->allocator);
		assert_int_equal(traits->allocators,
				 library->allocator ? 1U << library->allocator : 0);
		assert_int_equal(traits->is_loader, library->is_loader);
		assert_int_equal(traits->needs_ptrace, library->allocator == ALLOCATOR_SANITIZER);
		if (!library->allocator)
			assert_int_equal(planned->sites->len, library->is_loader);
	}
}

static void malloc_and_free_are_emulated_on_x86_64(G_GNUC_UNUSED void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
		AUTO(planned) *planned = plan(libraries[i].path, true);

		if (!libraries[i].allocator || g_str_has_prefix(libraries[i].path, ARM64_LIBRARIES))
			continue;
		assert_true(find(planned, "malloc", false)->is_emulated);
		assert_int_equal(find(planned, "malloc", false)->wants_return_probe,
				 libraries[i].allocator != ALLOCATOR_SANITIZER);
		assert_true(find(planned, "free", false)->is_emulated);
		assert_false(find(planned, "free", false)->wants_return_probe);
	}
}

static void forwarders_and_wrappers_are_left_out(G_GNUC_UNUSED void **state)
{
	AUTO(planned) *jemalloc = plan(LIBRARIES "libjemalloc.so.2", true);
	AUTO(planned) *mimalloc = plan(LIBRARIES "libmimalloc.so.2", true);
	AUTO(planned) *glibc = plan(LIBRARIES "libc.so.6", true);

	assert_null(find(jemalloc, "_ZdlPv", false));
	assert_null(find(jemalloc, "_ZnwmSt11align_val_t", false));
	assert_non_null(find(jemalloc, "_ZdlPvm", false));
	assert_null(find(mimalloc, "realloc", false));
	assert_non_null(find(mimalloc, "heap_realloc", false));
	/* It can fail before it reaches realloc. */
	assert_non_null(find(glibc, "reallocarray", false));
}

static void a_throwing_new_has_its_returns_probed(G_GNUC_UNUSED void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
		AUTO(planned) *planned = plan(libraries[i].path, true);

		if (planned->object.traits->own_allocator == ALLOCATOR_NONE)
			continue;
		assert_false(find(planned, "_Znwm", false)->wants_return_probe);
		assert_non_null(find(planned, "_Znwm", true));
		if (libraries[i].allocator != ALLOCATOR_SANITIZER)
			assert_null(find(planned, "malloc", true));
	}
}

static void assert_is_ret(const struct elf_file *elf, uint64_t offset)
{
	uint32_t word = 0;

	assert_int_equal(pread(elf_file_fd(elf), &word, sizeof(word), offset), sizeof(word));
	if (elf_file_header(elf)->e_machine == EM_X86_64)
		assert_int_equal(word & 0xff, 0xc3);
	else
		assert_int_equal(word, 0xd65f03c0);
}

static void returns_stand_in_for_unsafe_return_probes(G_GNUC_UNUSED void **state)
{
	for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
		AUTO(planned) *planned = plan(libraries[i].path, false);

		for (guint index = 0; index < planned->sites->len; index++) {
			const struct probe_site *site = site_at(planned, index);

			assert_false(site->wants_return_probe);
			if (site->shape.action == CALL_RET && !site->shape.pointer_arg)
				assert_is_ret(planned->object.elf, site->file_offset);
		}
		if (libraries[i].allocator)
			assert_non_null(find(planned, "malloc", true));
	}
}

static void a_jump_to_memset_ends_calloc(G_GNUC_UNUSED void **state)
{
	AUTO(planned) *glibc = plan(LIBRARIES "libc.so.6", false);
	unsigned jumps = 0;

	for (guint i = 0; i < glibc->sites->len; i++) {
		const struct probe_site *site = site_at(glibc, i);

		if (site->shape.action == CALL_RET && site->shape.pointer_arg) {
			assert_string_equal(site->function, "calloc");
			jumps++;
		}
	}
	assert_int_not_equal(jumps, 0);
}

static void damaged_files_give_sites_within_them(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	g_autofree char *original = NULL;
	gsize size;

	assert_true(g_file_get_contents(LIBRARIES "libmimalloc.so.2", &original, &size, NULL));
	for (int round = 0; round < 100; round++) {
		g_autofree uint8_t *bytes = g_memdup2(original, size);
		const int fd = memfd_create("damaged", 0);
		struct object object = { 0 };
		unsigned unplaced;

		for (int i = 0; i < 500; i++)
			bytes[g_rand_int_range(random, sizeof(Elf64_Ehdr), size)] =
				g_rand_int(random);
		assert_int_equal(write(fd, bytes, size), size);
		if (failed(elf_file_adopt(fd, 0, "damaged", &object.elf)))
			continue;

		AUTO(planned) *planned =
			g_memdup2(&(struct planned){ object, NULL }, sizeof(*planned));

		planned->sites = placement_plan(&planned->object, round % 2, &unplaced);
		for (guint i = 0; i < planned->sites->len; i++)
			assert_in_range(site_at(planned, i)->file_offset, 0, size - 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_library_is_known_for_what_it_is),
		cmocka_unit_test(malloc_and_free_are_emulated_on_x86_64),
		cmocka_unit_test(forwarders_and_wrappers_are_left_out),
		cmocka_unit_test(a_throwing_new_has_its_returns_probed),
		cmocka_unit_test(returns_stand_in_for_unsafe_return_probes),
		cmocka_unit_test(a_jump_to_memset_ends_calloc),
		cmocka_unit_test(damaged_files_give_sites_within_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
