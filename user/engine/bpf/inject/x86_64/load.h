/* Makes a paused process map new memory, by borrowing one of its threads. */
#pragma once

#include "engine/bpf/inject/x86_64/pause.h"

/* A memfd of code, which is empty at first, and private memory after it. */
struct new_mapping {
	const char *name;
	uint64_t address;
	uint64_t code_bytes;
	uint64_t total_bytes;
};

struct loader_place {
	uint64_t address; /* of loader_bytes() executable bytes that the program does not use */
	bool may_use_rseq;
};

size_t loader_bytes(void);
bool loader_is_present(const struct pause *pause, const struct loader_place *place);

/* Picks a thread that can safely make all the mappings. Changes nothing. */
struct error *loader_choose_thread(struct pause *pause, const struct loader_place *place,
				   const GArray *new_mappings, struct paused_thread **thread);
struct error *loader_map(const struct pause *pause, const struct loader_place *place,
			 struct paused_thread *thread, const struct new_mapping *mapping);
