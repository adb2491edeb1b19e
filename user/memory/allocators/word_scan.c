#include "memory/allocators/word_scan.h"

/* Without swap, a page that is not listed as resident is not worth a read. */
static uint64_t next_piece(const struct process_memory *memory, uint64_t piece)
{
	const uint64_t next = piece + SCAN_PIECE_BYTES;

	if (!memory->pages.run_count || memory->status.swap_bytes)
		return next;

	const struct page_run *run = page_table_run_from(&memory->pages, next);

	return run ? MAX(next, run->range.start) : UINT64_MAX;
}

bool word_scan_next(struct process_memory *memory, struct word_scan *scan)
{
	while (scan->left.start < scan->left.end) {
		const uint64_t piece = round_down(scan->left.start, SCAN_PIECE_BYTES);

		if (!piece ||
		    (piece != scan->piece_address &&
		     !process_memory_read(memory, piece, scan->piece, SCAN_PIECE_BYTES))) {
			scan->left.start = next_piece(memory, piece);
			continue;
		}
		scan->piece_address = piece;
		scan->address = scan->left.start;
		scan->word = scan->piece[scan->address % SCAN_PIECE_BYTES / sizeof(uint64_t)];
		scan->left.start += sizeof(uint64_t);
		if (scan->word)
			return true;
	}
	return false;
}

static bool is_anonymous(const struct mapping *mapping)
{
	return mapping->writable && !mapping->inode;
}

GArray *static_data_find(const struct smaps *smaps, uint64_t zeroed_bytes)
{
	GArray *found = ranges_new();

	for (size_t i = 0; i < smaps->count; i++) {
		const struct mapping *data = &smaps->areas[i].mapping;
		uint64_t end = data->end;

		if (!data->inode || !data->writable || data->shared)
			continue;
		for (size_t j = i + 1; j < smaps->count && smaps->areas[j].mapping.start == end &&
				       is_anonymous(&smaps->areas[j].mapping);
		     j++)
			end = smaps->areas[j].mapping.end;
		if (end - data->end >= zeroed_bytes)
			ranges_add(found, data->start,
				   MIN(end, data->end + MAX_STATIC_BYTES) - data->start);
	}
	return found;
}

bool is_anonymous_word(const struct smaps *smaps, uint64_t address)
{
	const struct area *area = address % sizeof(uint64_t) ? NULL : smaps_find(smaps, address);

	return area && is_anonymous(&area->mapping);
}
