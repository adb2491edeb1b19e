#include "base/units.h"
#include "memory/known_blocks.h"
#include "unit.h"

#define PAGE (16 * KIB)
#define BASE (64 * GIB)

/* Android, with 16 KiB pages: three pages of heap, and one that is not. */
static void a_named_heap_is_split_by_its_blocks(G_GNUC_UNUSED void **state)
{
	struct area areas[] = {
		{ .mapping = { BASE, BASE + 3 * PAGE, .name = "[anon:scudo:primary]" } },
		{ .mapping = { BASE + 3 * PAGE, BASE + 4 * PAGE,
			       .name = "[anon:dalvik-main space]" } },
	};
	const struct known_block known[] = {
		{ BASE, 100, 7 },
		{ BASE + PAGE - 50, 80, 7 },
		{ BASE + PAGE + 500, 10, 8 },
	};
	g_autoptr(GArray) blocks = g_array_new(false, false, sizeof(*known));
	const struct memory_request request = { .blocks = g_array_append_vals(blocks, known, 3) };
	struct page_run run = { .range = { BASE, BASE + 4 * PAGE } };
	struct resident_page pages[4] = { 0 };
	struct process_memory memory = { .request = request,
					 .smaps = { .areas = areas, .count = 2 },
					 .pages = { PAGE, &run, 1, pages, 4 } };

	assert_true(claim_allocator_mappings(&memory));
	assert_int_equal(claim_blocks(&memory), 0);
	assert_int_equal(pages[1].free_bytes, PAGE - 40);
	assert_int_equal(pages[2].use, USE_HEAP_SPARE);
	assert_int_equal(pages[3].use, USE_UNKNOWN);

	g_autoptr(GHashTable) pinned = pinned_bytes_by_site(&memory);

	assert_int_equal(g_hash_table_size(pinned), 1);
	assert_ptr_equal(g_hash_table_lookup(pinned, GUINT_TO_POINTER(7)),
			 GSIZE_TO_POINTER(PAGE - 150));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_named_heap_is_split_by_its_blocks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
