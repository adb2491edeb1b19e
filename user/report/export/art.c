#include "report/export/formats.h"

#include <inttypes.h>

#define BUCKETS 16

static void write_line(FILE *out, const char *kind, const struct histogram *histogram)
{
	if (!histogram->length)
		return;

	/* The smallest power of two of which 16 cover the largest size. No bin straddles two. */
	const uint32_t last_bin = histogram->bins[histogram->length - 1].bin;
	const uint64_t width = last_bin < BUCKETS ? 1 : UINT64_C(1) << (last_bin / 8 - 1);
	uint64_t buckets[BUCKETS] = { 0 };
	char separator = ' ';

	for (uint32_t i = 0; i < histogram->length; i++)
		buckets[bin_floor(histogram->bins[i].bin) / width] += histogram->bins[i].count;
	fprintf(out, "Histogram of native %s", kind);
	for (uint64_t i = 0; i < BUCKETS; i++) {
		if (buckets[i]) {
			fprintf(out, "%c%" PRIu64 ":%" PRIu64, separator, i * width, buckets[i]);
			separator = ',';
		}
	}
	fprintf(out, " bucket size %" PRIu64 "\n", width);
}

void art_write(const struct view *view, FILE *out)
{
	struct histogram allocations = { 0 };
	struct histogram frees = { 0 };

	FOR_EACH(const struct view_process, process, view->processes) {
		/* Sites know the sizes that they allocated, but not those that were freed. */
		if (process->hidden.sites) {
			FOR_EACH(const struct view_site, site, process->sites)
				histogram_merge(&allocations, &site->figures->sizes);
		} else {
			histogram_merge(&allocations, &process->process->allocation_sizes);
			histogram_merge(&frees, &process->process->free_sizes);
		}
	}
	write_line(out, "allocation", &allocations);
	write_line(out, "free", &frees);
	histogram_clear(&allocations);
	histogram_clear(&frees);
}
