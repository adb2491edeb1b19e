#include "unit.h"

#include "memory/block_set.h"

#define BASE (ZONE_TABLE_BYTES - 4 * ZONE_BYTES)
#define WORDS (12 * ZONE_BYTES / WORD_BYTES)

/* For each word, the index of the first word of its block, plus 1. */
static uint32_t owners[WORDS + 1];

static uint64_t address_of(size_t word)
{
	return BASE + word * WORD_BYTES;
}

static size_t words_of_block(size_t first)
{
	size_t end = first;

	while (owners[end] == first + 1)
		end++;
	return end - first;
}

static void add_or_remove(struct block_set *set, GRand *random)
{
	const int most_words = 1 << (g_rand_int_range(random, 0, 50) ? 7 : 19);
	const size_t first = g_rand_int_range(random, 0, WORDS);
	const size_t wanted = g_rand_int_range(random, 1, most_words);
	const size_t count = MIN(wanted, WORDS - first);
	bool is_vacant = true;

	if (owners[first] && g_rand_boolean(random)) {
		const size_t start = owners[first] - 1, words = words_of_block(start);

		assert_int_equal(block_set_remove(set, address_of(start)), words * WORD_BYTES);
		memset(&owners[start], 0, words * sizeof(*owners));
		return;
	}
	for (size_t i = 0; i < count && is_vacant; i++)
		is_vacant = !owners[first + i];
	assert_int_equal(block_set_add(set, address_of(first), count * WORD_BYTES - 3), is_vacant);
	for (size_t i = 0; i < count && is_vacant; i++)
		owners[first + i] = first + 1;
}

static void check_every_word(const struct block_set *set)
{
	struct block_walk walk = block_walk_start(set, 0);
	uint64_t bytes = 0;

	for (size_t word = 0; word < WORDS; word++) {
		const bool starts = owners[word] == word + 1;
		bool is_start;

		if (starts) {
			assert_true(block_walk_next(&walk));
			assert_int_equal(walk.range.start, address_of(word));
			assert_int_equal(walk.range.end, address_of(word + words_of_block(word)));
		}
		if (block_set_find(set, address_of(word), &is_start) !=
			    (owners[word] ? walk.number : NO_BLOCK) ||
		    is_start != starts)
			fail_msg("word %zu is in the wrong block", word);
		bytes += owners[word] ? WORD_BYTES : 0;
	}
	assert_false(block_walk_next(&walk));
	assert_int_equal(set->count, walk.number + 1);
	assert_int_equal(set->bytes, bytes);
	assert_int_equal(block_set_bytes_in(set, (struct address_range){ BASE, address_of(WORDS) }),
			 bytes);
}

static void the_set_agrees_with_a_plain_array(G_GNUC_UNUSED void **state)
{
	for (uint32_t seed = 0; seed < 6; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		AUTO(block_set) *set = block_set_new();

		memset(owners, 0, sizeof(owners));
		/* One block over several zones, which later steps may remove and build over. */
		assert_true(block_set_add(set, address_of(5), 5 * ZONE_BYTES));
		for (size_t i = 0; i < 5 * ZONE_BYTES / WORD_BYTES; i++)
			owners[5 + i] = 6;
		for (uint32_t step = 0; step < 1U << 3 * seed; step++)
			add_or_remove(set, random);
		block_set_seal(set);
		check_every_word(set);
	}
}

static void impossible_blocks_are_refused(G_GNUC_UNUSED void **state)
{
	AUTO(block_set) *set = block_set_new();

	assert_false(block_set_add(set, BASE + 4, 8));
	assert_false(block_set_add(set, ADDRESS_LIMIT, 8));
	assert_false(block_set_add(set, BASE, UINT64_MAX - 4));
	block_set_seal(set);
	assert_int_equal(set->count, 0);
	assert_int_equal(block_set_find(set, UINT64_MAX, NULL), NO_BLOCK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_set_agrees_with_a_plain_array),
		cmocka_unit_test(impossible_blocks_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
