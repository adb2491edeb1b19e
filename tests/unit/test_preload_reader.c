/* The reader of the preload engine's rings, fed by hand. */
#include "engine/preload/channel/reader.h"
#include "unit.h"

#define RINGS 3
#define BLOCK 0x1000
#define OTHER_BLOCK 0x2000

struct bench {
	struct engine_settings settings;
	struct tick_scale scale;
	struct channel_reader *reader;
	uint8_t *rings[RINGS];
};

static void ignore_exit(G_GNUC_UNUSED struct image *image, G_GNUC_UNUSED void *context)
{
}

static void bench_open(struct bench *bench)
{
	struct recording *recording = recording_new(true, 0);
	AUTO_CLOSE int fd = -1;

	*bench = (struct bench){ .settings = { .recording = recording,
					       .before_exit = ignore_exit } };
	assert_null(reader_new(&bench->settings,
			       recording_start_image(recording, getpid(), ORIGIN_EXEC, NULL),
			       &bench->scale, &fd, &bench->reader));
	for (uint32_t i = 0; i < RINGS; i++)
		bench->rings[i] =
			channel_map_ring(bench->reader->channel, bench->reader->channel_bytes, i);
	bench->reader->channel->ring_count = RINGS;
}

static void bench_close(struct bench *bench)
{
	for (uint32_t i = 0; i < RINGS; i++)
		munmap(bench->rings[i], RING_BYTES);
	reader_free(bench->reader);
	recording_free(bench->settings.recording);
}

static void put_bytes(struct bench *bench, int ring, const void *bytes, size_t size)
{
	_Atomic uint32_t *head = &bench->reader->channel->rings[ring].head;

	memcpy(bench->rings[ring] + *head, bytes, size);
	*head += size;
}

static void put(struct bench *bench, int ring, uint64_t stamp, enum ring_record_kind kind,
		uint64_t address, uint64_t size)
{
	const size_t body_bytes = record_body_bytes(kind);
	const struct ring_record record = { .kind = kind,
					    .words = (sizeof(record) + body_bytes) / 8,
					    .stamp = stamp };

	put_bytes(bench, ring, &record, sizeof(record));
	put_bytes(bench, ring, &(struct block_body){ address, size }, body_bytes);
}

static void expect(struct bench *bench, uint64_t frees, uint64_t live_bytes, uint64_t peak_bytes)
{
	const struct totals *totals = &bench->reader->image->process->totals;

	reader_drain(bench->reader);
	reader_export_counts(bench->reader);
	assert_true(profile_is_complete(bench->settings.recording->profile));
	assert_int_equal(figure_or(totals->unmatched_frees, UNMEASURED), 0);
	assert_int_equal(totals->frees, frees);
	assert_int_equal(totals->live_bytes, live_bytes);
	assert_int_equal(totals->peak_bytes, peak_bytes);
	bench_close(bench);
}

static void rings_are_merged_by_their_stamps(G_GNUC_UNUSED void **state)
{
	struct bench bench;

	bench_open(&bench);
	put(&bench, 2, 1, RECORD_ALLOCATED, BLOCK, 100);
	put(&bench, 0, 2, RECORD_FREED, BLOCK, 0);
	put(&bench, 1, 3, RECORD_ALLOCATED, BLOCK, 70);
	put(&bench, 2, 4, RECORD_ALLOCATED, OTHER_BLOCK, 40);
	put(&bench, 0, 5, RECORD_FREED, BLOCK, 0);
	expect(&bench, 2, 40, 110);
}

static void the_allocator_may_free_blocks_of_its_own(G_GNUC_UNUSED void **state)
{
	struct bench bench;

	bench_open(&bench);
	put(&bench, 0, 1, RECORD_ALLOCATED, BLOCK, 100);
	put(&bench, 0, 2, RECORD_FREED_BY_ALLOCATOR, OTHER_BLOCK, 0);
	put(&bench, 0, 3, RECORD_FREED_BY_ALLOCATOR, BLOCK, 0);
	expect(&bench, 1, 0, 100);
}

static void an_address_may_be_reused_before_its_realloc_returns(G_GNUC_UNUSED void **state)
{
	struct bench bench;

	bench_open(&bench);
	put(&bench, 0, 1, RECORD_ALLOCATED, BLOCK, 100);
	put(&bench, 0, 2, RECORD_RELEASING, BLOCK, 0);
	put(&bench, 1, 3, RECORD_ALLOCATED, BLOCK, 90);
	put(&bench, 0, 4, RECORD_ALLOCATED, OTHER_BLOCK, 5);
	expect(&bench, 1, 95, 100);
}

static void a_failed_realloc_leaves_its_block(G_GNUC_UNUSED void **state)
{
	struct bench bench;

	bench_open(&bench);
	put(&bench, 0, 1, RECORD_ALLOCATED, BLOCK, 100);
	put(&bench, 0, 2, RECORD_RELEASING, BLOCK, 0);
	put(&bench, 0, 3, RECORD_KEPT, 0, 0);
	put(&bench, 0, 4, RECORD_ALLOCATED, OTHER_BLOCK, 5);
	expect(&bench, 0, 105, 105);
}

static uint64_t random_word(GRand *random)
{
	const uint64_t any = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
	const uint64_t choices[] = { 0, any, any % 32, -(any % 32), (uint64_t)put + any % 512 };

	return choices[g_rand_int_range(random, 0, G_N_ELEMENTS(choices))];
}

/* Most are of a fitting length, or the reader would give up at the first. */
static void put_random(struct bench *bench, GRand *random)
{
	const int ring = g_rand_int_range(random, 0, RINGS);
	struct ring_record record = { .kind = g_rand_int_range(random, 1, RECORD_KINDS),
				      .flags = g_rand_int(random),
				      .addresses = g_rand_int_range(random, 0, 4),
				      .stamp = random_word(random) };
	const uint32_t words = record_body_bytes(record.kind) / 8 + record.addresses + 32;

	record.words = sizeof(record) / 8 + words;
	if (!g_rand_int_range(random, 0, 100))
		((uint8_t *)&record)[g_rand_int_range(random, 0, 8)] = g_rand_int(random);
	put_bytes(bench, ring, &record, sizeof(record));
	for (uint32_t i = 0; i < words; i++)
		put_bytes(bench, ring, &(uint64_t){ random_word(random) }, sizeof(uint64_t));
}

static void any_bytes_are_consumed_safely(G_GNUC_UNUSED void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int round = 0; round < 40; round++) {
		struct bench bench;

		bench_open(&bench);
		for (int i = 0; i < 200; i++)
			put_random(&bench, random);
		reader_drain(bench.reader);
		for (int i = 0; i < RINGS; i++)
			assert_int_equal(bench.reader->channel->rings[i].tail,
					 bench.reader->channel->rings[i].head);
		bench_close(&bench);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(rings_are_merged_by_their_stamps),
		cmocka_unit_test(the_allocator_may_free_blocks_of_its_own),
		cmocka_unit_test(an_address_may_be_reused_before_its_realloc_returns),
		cmocka_unit_test(a_failed_realloc_leaves_its_block),
		cmocka_unit_test(any_bytes_are_consumed_safely),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
