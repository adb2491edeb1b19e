#include "heap/old_frees.h"

#include <unistd.h>

#include "base/clock.h"
#include "heap/flat_table.h"

#define FIRST_CHECKPOINT_NS (100 * NS_PER_MS)
#define VACATED_BITS 13

struct old_frees *old_frees_new(uint64_t start_ns)
{
	struct old_frees *frees = g_new0(struct old_frees, 1);

	frees->start_ns = start_ns;
	frees->newer.age_ns = FIRST_CHECKPOINT_NS;
	return frees;
}

void old_frees_free(struct old_frees *frees)
{
	if (!frees)
		return;
	g_free(frees->vacated);
	g_free(frees);
}

void old_frees_pass_time(struct old_frees *frees, uint64_t time_ns)
{
	while ((time_ns - MIN(time_ns, frees->start_ns)) / 2 >= frees->newer.age_ns) {
		frees->older = frees->newer;
		frees->newer.age_ns *= 2;
		memcpy(frees->newer.counts, frees->counts, sizeof(frees->counts));
	}
}

static uint64_t *vacated_slot(const struct old_frees *frees, uint64_t address)
{
	return &frees->vacated[flat_hash(address) >> (64 - VACATED_BITS)];
}

void old_frees_add(struct old_frees *frees, uint64_t time_ns, uint64_t address, uint64_t size)
{
	old_frees_pass_time(frees, time_ns);
	frees->total++;
	if (size != UNMEASURED) {
		frees->counts[size_bin(size)]++;
		frees->mapped += size >= GLIBC_MIN_MMAP_BYTES && size % getpagesize() == 0;
		return;
	}
	frees->counts[UNKNOWN_CLASS]++;
	if (!frees->vacated)
		frees->vacated = g_new0(uint64_t, 1 << VACATED_BITS);
	*vacated_slot(frees, address) = address;
}

void old_frees_see_allocation(struct old_frees *frees, uint64_t address, uint64_t size)
{
	if (!frees->vacated || !address || *vacated_slot(frees, address) != address)
		return;
	*vacated_slot(frees, address) = 0;
	frees->counts[UNKNOWN_CLASS]--;
	frees->counts[size_bin(size)]++;
	frees->reused++;
}

bool has_old_frees(const struct process *process)
{
	return process->origin != ORIGIN_EXEC && process->totals.unmatched_frees > 0;
}

uint64_t rounded_size(const struct process *process, uint64_t size)
{
	if (process->allocator != ALLOCATOR_GLIBC)
		return size;
	return MAX(32, (size + GLIBC_MAX_OVERHEAD) & ~UINT64_C(15));
}
