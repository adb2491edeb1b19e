/* Recognises Python's objects, in its pools or in blocks from malloc. */
#pragma once

#include "memory/block_set.h"
#include "memory/scan/modules.h"

/* The collector's two links come just before an object, and up to two other words before those. */
#define PYTHON_LINK_WORDS 2
#define PYTHON_MAX_HEADER_WORDS 4
/* An object starts with its count of references, and the address of its type. */
#define PYTHON_OBJECT_WORDS 2

struct python_type {
	uint32_t class;	      /* NO_CLASS if there is no type at the address */
	uint8_t header_words; /* before each object, in its block */
	bool is_collected;    /* its objects have the collector's links */
	/* How much of an object may be references. fixed_bytes is 0 if all of its block may. */
	uint32_t fixed_bytes;
	uint32_t item_bytes;
};

/* A quick test, without any reading, of whether a type may lie at the address. */
bool python_may_be_type(const struct scan_modules *modules, const struct block_set *blocks,
			uint64_t address);
/* Fills in all but the class, and returns a new name for it. NULL if there is no type there. */
char *python_type_read(const struct scan_modules *modules, struct process_memory *process,
		       uint64_t address, struct python_type *type);
