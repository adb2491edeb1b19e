/* Finds a process's gate and stubs, or room for them. Only reads. */
#pragma once

#include "engine/bpf/inject/load.h"
#include "engine/bpf/inject/patches.h"

/* The gate, or one file's stubs. */
struct gate_part {
	struct new_mapping mapping;
	GBytes *contents;
	bool is_mapped;
	const struct file_patches *plan; /* NULL for the gate */
	struct object *object;
	struct stub_place place;
};

struct placing {
	pid_t pid;
	int memory;	  /* /proc/PID/mem */
	GArray *mappings; /* struct mapping */
	GArray *parts;	  /* struct gate_part: the gate comes first */
	struct loader_room loader;
	struct error
		*refusal; /* why some file cannot be patched. The others can still be restored. */
	uint64_t left_loader;	 /* its address, or 0 */
	void *under_left_loader; /* the file's bytes there */
};

/* `plans` leads from each struct object to its struct file_patches, and gains the missing ones. */
struct error *placing_make(struct placing *placing, pid_t pid, struct object_cache *objects,
			   GHashTable *plans);
void placing_clear(struct placing *placing);

/* NULL if nothing is mapped there. */
const struct mapping *placing_mapping_at(const struct placing *placing, uint64_t address);
/* The path in /proc of the file that one whole mapping has. The caller frees it. */
char *placing_file_link(const struct placing *placing, uint64_t start, uint64_t end);
/* Opens the memfd of a part that is mapped. Returns -1 on failure. */
int gate_part_open(const struct placing *placing, const struct gate_part *part, int flags);
