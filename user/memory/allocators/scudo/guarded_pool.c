/* GWP-ASan takes over one allocation in some thousands, and gives it a page between two guards. */
#include "memory/allocators/scudo/scudo.h"
#include "memory/allocators/word_search.h"

#define MAX_SLOTS 65536
/* Where the pointer to the slots' records may be, after the state and two locks. */
#define FIRST_POINTER_WORD 6

/* gwp_asan::AllocationMetadata */
struct slot_record {
	uint64_t address;
	uint64_t size;
	uint8_t stacks[544];
	uint8_t is_freed;
};

struct guarded_pool {
	uint64_t slots;
	uint64_t start;
	uint64_t end;
	uint64_t page_bytes;
};

static bool is_in_slot(const struct guarded_pool *pool, uint64_t slot,
		       const struct slot_record *record)
{
	const uint64_t offset = record->address - (pool->start + (2 * slot + 1) * pool->page_bytes);

	return offset < pool->page_bytes && record->size <= pool->page_bytes - offset;
}

/* Slots are first used in order. */
static bool list_slots(struct scudo_reading *reading, const struct guarded_pool *pool,
		       uint64_t records)
{
	struct slot_record record;
	uint64_t slot = 0;

	for (; slot < pool->slots; slot++) {
		if (!process_memory_read(reading->memory, records + slot * sizeof(record), &record,
					 sizeof(record)) ||
		    !is_in_slot(pool, slot, &record))
			break;
		if (!record.is_freed)
			block_set_add(reading->listing->blocks, record.address, record.size);
	}
	return slot;
}

void scudo_try_guarded_pool(struct scudo_reading *reading, const uint64_t *words)
{
	const struct guarded_pool pool = { words[0], words[1], words[2], words[3] };

	/* Later versions have one more guard at the end. */
	if (pool.page_bytes != reading->memory->pages.page_bytes || pool.slots > MAX_SLOTS ||
	    pool.end - pool.start - (2 * pool.slots + 1) * pool.page_bytes > pool.page_bytes ||
	    !smaps_find(&reading->memory->smaps, pool.start))
		return;
	for (size_t i = FIRST_POINTER_WORD; i < SEARCH_WINDOW_WORDS; i++) {
		if (!words[i] || words[i] % pool.page_bytes ||
		    !list_slots(reading, &pool, words[i]))
			continue;
		ranges_add(reading->listing->heap, pool.start, pool.end - pool.start);
		ranges_add(reading->listing->records, words[i],
			   pool.slots * sizeof(struct slot_record));
		return;
	}
}
