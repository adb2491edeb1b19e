/* Which bytes of a file's entry points become jumps, and the stubs that those jumps lead to. */
#pragma once

#include "agent/gate/layout.h"
#include "target/allocator.h"

#ifdef __x86_64__
#define JUMP_BYTES 5
#else
#define JUMP_BYTES 4
#endif
/* Four instructions of one byte, and one of the longest kind. */
#define MAX_MOVED_BYTES 19

/* Addresses are the file's. */
struct patch {
	const struct entry_point *entry;
	uint64_t address; /* of the jump. The stub undoes the instructions before it. */
	uint64_t quiet_sibling;
	uint64_t inner_starts;	 /* a bit for each offset from the entry that nothing may jump to */
	bool spans_instructions; /* so a thread may stand inside the jump */
	uint8_t moved_bytes;	 /* the whole instructions that the jump overlaps */
	uint8_t original[MAX_MOVED_BYTES];
};

struct file_patches {
	const struct object *object;
	GArray *patches;    /* struct patch, by address */
	unsigned unpatched; /* entry points whose blocks the gate cannot see */
};

struct error *patch_refusal(const struct object *object, const struct patch *patch,
			    const char *reason);

/* Fails if any entry point cannot be patched safely. */
struct error *patches_plan(struct object *object, struct file_patches **out);
void patches_free(struct file_patches *plan);

/* Addresses in one process. */
struct stub_place {
	uint64_t bias; /* of the patched file */
	uint64_t stubs;
	uint64_t gate;
};

size_t patches_stub_bytes(const struct file_patches *plan);
/* The contents of the mapping of stubs, or NULL if they cannot work at that place. */
GBytes *patches_build_stubs(const struct file_patches *plan, const struct stub_place *place);
