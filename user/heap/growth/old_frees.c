#include "heap/growth/old_frees.h"

#include <unistd.h>

#include "base/clock.h"

#define FIRST_CHECKPOINT_NS (100 * NS_PER_MS)
#define MAX_VACATED 80000

struct vacancy {
	uint64_t address;
	uint64_t since_ns;
	uint32_t class; /* that it is counted in */
};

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
	flat_clear(&frees->vacated);
	g_free(frees);
}

static void pass_time(struct old_frees *frees, uint64_t time_ns)
{
	while ((time_ns - MIN(time_ns, frees->start_ns)) / 2 >= frees->newer.age_ns) {
		frees->older = frees->newer;
		frees->newer.age_ns *= 2;
		memcpy(frees->newer.counts, frees->counts, sizeof(frees->counts));
	}
}

void old_frees_add(struct old_frees *frees, uint64_t time_ns, uint64_t address, uint64_t size,
		   uint64_t weight)
{
	pass_time(frees, time_ns);
	frees->total += weight;
	if (size != UNMEASURED) {
		frees->counts[size_class(size)] += weight;
		frees->mapped +=
			weight * (size >= GLIBC_MIN_MMAP_BYTES && size % getpagesize() == 0);
		return;
	}
	frees->counts[UNKNOWN_CLASS]++;
	if (frees->vacated.count == MAX_VACATED) {
		frees->forgotten = frees->counts[UNKNOWN_CLASS];
		flat_clear(&frees->vacated);
	}
	if (address)
		*FLAT_ENSURE(&frees->vacated, struct vacancy, address) =
			(struct vacancy){ address, time_ns, UNKNOWN_CLASS };
}

/* The latest block there tells best: it may have been shrunk in place, or follow a temporary. */
void old_frees_see_allocation(struct old_frees *frees, uint64_t time_ns, uint64_t address,
			      uint64_t size)
{
	struct vacancy *vacancy = FLAT_FIND(&frees->vacated, struct vacancy, address);

	if (!vacancy)
		return;
	if (vacancy->class == UNKNOWN_CLASS) {
		frees->vacant_ns[size_class(size)] += time_ns - MIN(time_ns, vacancy->since_ns);
		frees->reused++;
	}
	frees->counts[vacancy->class]--;
	vacancy->class = size_class(size);
	frees->counts[vacancy->class]++;
}

uint64_t old_frees_recent_ns(struct old_frees *frees, const struct process *process)
{
	if (!frees || 2 * frees->start_ns > process->start_ns + process->end_ns)
		return UINT64_MAX;
	pass_time(frees, process->end_ns);
	return frees->start_ns + frees->older.age_ns;
}

bool has_old_frees(const struct process *process)
{
	return process->origin != ORIGIN_EXEC &&
	       figure_or_zero(process->totals.unmatched_frees) > 0;
}
