#include "profile/figures.h"

static uint32_t position_of(const struct histogram *histogram, uint32_t bin)
{
	uint32_t low = 0;

	for (uint32_t high = histogram->length; low < high;) {
		const uint32_t middle = (low + high) / 2;

		if (histogram->bins[middle].bin < bin)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void histogram_add(struct histogram *histogram, uint32_t bin, uint64_t count)
{
	const uint32_t at = position_of(histogram, bin);

	if (at < histogram->length && histogram->bins[at].bin == bin) {
		histogram->bins[at].count += count;
	} else if (count) {
		histogram->bins = g_renew(struct bin_count, histogram->bins, histogram->length + 1);
		memmove(histogram->bins + at + 1, histogram->bins + at,
			(histogram->length++ - at) * sizeof(*histogram->bins));
		histogram->bins[at] = (struct bin_count){ bin, count };
	}
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	for (uint32_t i = 0; i < from->length; i++)
		histogram_add(into, from->bins[i].bin, from->bins[i].count);
}

uint64_t histogram_set(struct histogram *histogram, const __u64 *counters)
{
	struct bin_count bins[SIZE_BINS];
	struct histogram filled = { .bins = bins };

	for (uint32_t bin = 0; bin < SIZE_BINS; bin++) {
		const uint64_t count = counters[bin];

		if (count)
			bins[filled.length++] = (struct bin_count){ bin, count };
	}
	histogram_clear(histogram);
	*histogram = histogram_copy(&filled);
	return histogram_sum(histogram);
}

uint64_t histogram_sum(const struct histogram *histogram)
{
	uint64_t sum = 0;

	for (uint32_t i = 0; i < histogram->length; i++)
		sum += histogram->bins[i].count;
	return sum;
}

struct histogram histogram_copy(const struct histogram *histogram)
{
	return (struct histogram){
		.bins = g_memdup2(histogram->bins, histogram->length * sizeof(*histogram->bins)),
		.length = histogram->length,
	};
}

void histogram_clear(struct histogram *histogram)
{
	g_free(histogram->bins);
	*histogram = (struct histogram){ 0 };
}
