/* Makes a paused process map new memory, by borrowing one of its threads. */
#pragma once

#include "engine/bpf/inject/pause.h"

/* A memfd of code, which is empty at first, and private memory after it. */
struct new_mapping {
	const char *name;
	uint64_t address;
	uint64_t code_bytes;
	uint64_t total_bytes;
};

struct loader_room {
	GArray *addresses; /* each of loader_bytes() executable bytes that the program does not use
			    */
	bool may_use_rseq;
};

/* A thread to borrow, and the place for the loader that it runs. */
struct loan {
	struct paused_thread *thread;
	uint64_t address;
};

size_t loader_bytes(void);
bool loader_is_present(int memory, uint64_t address);

/* Picks a thread that can safely make all the mappings. Changes nothing. */
struct error *loader_choose(struct pause *pause, const struct loader_room *room,
			    const GArray *new_mappings, struct loan *loan);
struct error *loader_map(const struct pause *pause, const struct loan *loan,
			 const struct new_mapping *mapping);
