/* Speaking to heaptap, which may be stopped or gone. */
#pragma once

#include "agent/preload/library.h"

/* Whether heaptap follows this process, and is still there. */
bool contact_is_alive(void);
void contact_ring_bell(void);
void contact_note(enum note_kind kind, pid_t pid, int wait_status);
/* Leaves word that heaptap has missed something. */
void contact_note_failure(void);

/* One wait for heaptap, which is made of slices. It starts as zeros. */
struct patience {
	uint32_t heartbeat;
	uint64_t checked_ns;
	uint64_t silent_ns;
};

#define WAIT_SLICE_NS 50000000

/* Whether to wait for another slice. */
bool patience_lasts(struct patience *patience);

struct answer {
	int socket; /* closed by an exec */
	int descriptors[2];
	struct reply reply;
};

/* If it returns true, the caller closes the socket and as many descriptors as it asked for. */
bool contact_ask(const struct request *request, size_t descriptor_count, struct answer *answer);
void contact_tell(int socket, const struct request *request);
