/*
 * fuzz-heap PID SEED ROUNDS [PYTHON_POOL_BYTES]
 *
 * Damages the heap and the allocator's records of a stopped process, reads them, and repairs them.
 * Prints a line of JSON for each reading, the first and the last of which are of the whole heap.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/each.h"
#include "memory/allocators/in_use.h"
#include "memory/allocators/python_pools.h"
#include "memory/allocators/reader.h"
#include "target/process.h"

#define MAX_DAMAGED_WORDS 16
#define SECONDS_FOR_A_READING 30

struct word {
	uint64_t address;
	uint64_t value;
};

/* Damage is spread evenly over the kinds, since the few links matter as much as the many headers.
 */
enum word_kind {
	RECORD_LINK,
	RECORD_NUMBER,
	HEAP_LINK, /* outside any block */
	HEAP_NUMBER,
	WORD_KIND_COUNT,
};

struct fuzzer {
	struct memory_request request;
	int fd;
	GRand *random;
	GArray *words[WORD_KIND_COUNT]; /* struct word */
};

static uint64_t scrambled(uint64_t address, uint64_t link)
{
	return link ^ address >> 12;
}

static void collect_page(struct fuzzer *fuzzer, struct process_memory *memory,
			 const struct heap_listing *listing, uint64_t page)
{
	const size_t count = memory->pages.page_bytes / WORD_BYTES;
	g_autofree uint64_t *values = g_new0(uint64_t, count);

	process_memory_read(memory, page, values, memory->pages.page_bytes);
	for (size_t i = 0; i < count; i++) {
		const struct word word = { page + i * WORD_BYTES, values[i] };
		const bool is_record = ranges_contain(listing->records, word.address);

		if (!word.value || word.value == (i ? values[i - 1] : 0) ||
		    (!is_record &&
		     (block_set_find(listing->blocks, word.address, NULL) != NO_BLOCK ||
		      !ranges_contain(listing->heap, word.address))))
			continue;

		const bool is_link =
			smaps_find(&memory->smaps, word.value) ||
			smaps_find(&memory->smaps, scrambled(word.address, word.value));

		g_array_append_val(fuzzer->words[(is_record ? RECORD_LINK : HEAP_LINK) + !is_link],
				   word);
	}
}

static uint64_t total_bytes(const GArray *ranges)
{
	uint64_t bytes = 0;

	FOR_EACH(const struct address_range, range, ranges)
		bytes += range->end - range->start;
	return bytes;
}

static void read_heap(struct fuzzer *fuzzer, bool collects)
{
	__attribute__((cleanup(heap_listing_clear))) struct heap_listing listing = { 0 };
	AUTO(process_memory) *listed = NULL;
	AUTO(process_memory) *measured = NULL;
	struct memory_reading reading = { 0 };

	alarm(SECONDS_FOR_A_READING);
	g_assert_false(failed(process_memory_open(&fuzzer->request, 0, &listed)));
	g_assert_false(failed(process_memory_open(&fuzzer->request, 0, &measured)));
	allocator_measure(measured, &reading);

	const enum heap_obstacle obstacle = allocator_list(listed, &listing);

	if (!obstacle && fuzzer->request.python_pool_bytes)
		python_pools_list(listed, fuzzer->request.python_pool_bytes, &listing);
	printf("{\"obstacle\": \"%s\"", heap_obstacle_name(obstacle));
	if (!obstacle) {
		printf(", \"blocks\": %" PRIu64 ", \"bytes\": %" PRIu64
		       ", \"unparsed_bytes\": %" PRIu64 ", \"doubtful_bytes\": %" PRIu64
		       ", \"exact\": %s",
		       listing.blocks->count, listing.blocks->bytes, total_bytes(listing.unparsed),
		       total_bytes(listing.doubtful), listing.is_exact ? "true" : "false");
	}
	puts("}");
	FOR_EACH_PAGE(walk, &listed->pages, ALL_ADDRESSES)
		if (collects && !obstacle)
			collect_page(fuzzer, listed, &listing, walk.address);
}

static uint32_t random_below(struct fuzzer *fuzzer, uint32_t limit)
{
	return g_rand_int(fuzzer->random) % limit;
}

static struct word random_word(struct fuzzer *fuzzer)
{
	const GArray *words;

	do
		words = fuzzer->words[random_below(fuzzer, WORD_KIND_COUNT)];
	while (!words->len);
	return g_array_index(words, struct word, random_below(fuzzer, words->len));
}

static uint64_t damaged_value(struct fuzzer *fuzzer, struct word word)
{
	/* A link to its own word, or to the start of a record just before, makes a cycle. */
	const uint64_t own = word.address - random_below(fuzzer, 3) * WORD_BYTES;
	const uint64_t values[] = {
		0,
		UINT64_MAX,
		word.value ^ UINT64_C(1) << random_below(fuzzer, 64),
		word.value ^ UINT64_C(1) << random_below(fuzzer, 16),
		(uint64_t)g_rand_int(fuzzer->random) << 32 | g_rand_int(fuzzer->random),
		random_word(fuzzer).value,
		random_word(fuzzer).address,
		word.address,
		own,
		scrambled(word.address, own),
	};

	return values[random_below(fuzzer, G_N_ELEMENTS(values))];
}

static void write_word(const struct fuzzer *fuzzer, uint64_t address, uint64_t value)
{
	g_assert_cmpint(pwrite(fuzzer->fd, &value, sizeof(value), address), ==, sizeof(value));
}

static void run_round(struct fuzzer *fuzzer)
{
	const size_t count = 1 + random_below(fuzzer, MAX_DAMAGED_WORDS);
	struct word words[MAX_DAMAGED_WORDS];

	for (size_t i = 0; i < count; i++) {
		words[i] = random_word(fuzzer);
		write_word(fuzzer, words[i].address, damaged_value(fuzzer, words[i]));
	}
	read_heap(fuzzer, false);
	for (size_t i = 0; i < count; i++)
		write_word(fuzzer, words[i].address, words[i].value);
}

int main(int argc, char **argv)
{
	g_assert_cmpint(argc, >=, 4);

	const long rounds = strtol(argv[3], NULL, 10);
	g_autoptr(GRand) random = g_rand_new_with_seed(strtoul(argv[2], NULL, 10));
	struct fuzzer fuzzer = { .request.pid = strtol(argv[1], NULL, 10), .random = random };

	fuzzer.request.python_pool_bytes = argc > 4 ? strtol(argv[4], NULL, 10) : 0;
	g_assert_false(failed(allocator_of_process(fuzzer.request.pid, &fuzzer.request.allocator)));
	fuzzer.fd = process_open(fuzzer.request.pid, "mem", O_WRONLY);
	for (int kind = 0; kind < WORD_KIND_COUNT; kind++)
		fuzzer.words[kind] = g_array_new(false, false, sizeof(struct word));
	read_heap(&fuzzer, rounds);
	g_assert_true(!rounds || fuzzer.words[RECORD_LINK]->len);
	for (long round = 0; round < rounds; round++)
		run_round(&fuzzer);
	if (rounds)
		read_heap(&fuzzer, false);
	for (int kind = 0; kind < WORD_KIND_COUNT; kind++)
		g_array_unref(fuzzer.words[kind]);
	return 0;
}
