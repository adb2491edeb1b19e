/* .eh_frame_hdr: a sorted list of the functions that have CFI. It is read in pieces, as needed. */
#pragma once

#include "elf/file.h"

struct frame_index;

/* NULL if the file has none in the one encoding that linkers write. */
struct frame_index *frame_index_open(const struct elf_file *file);
void frame_index_close(struct frame_index *index);
DEFINE_AUTO(frame_index, frame_index_close)

struct indexed_function {
	uint64_t start;
	uint64_t fde; /* the address of its frame description entry */
};

/* The last function that starts at or before the address. The index may be NULL. */
bool frame_index_find(struct frame_index *index, uint64_t address, struct indexed_function *found);

/* Where the function around an address ends, by its symbol or the unwind index; 0 if unknown. */
uint64_t elf_function_end(struct elf_file *file, uint64_t address);
