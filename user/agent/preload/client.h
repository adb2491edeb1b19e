/* Sends requests and exit notes to heaptap, which may be stopped or gone. */
#pragma once

#include "agent/preload/library.h"

/* Whether heaptap follows this process, and is still there. */
bool heaptap_is_alive(void);
void client_wake_heaptap(void);
void client_note_exit(enum exit_note_kind kind, pid_t pid, int wait_status);
/* Counts a request or note that did not reach heaptap. */
void client_count_missed(void);

/* Limits one wait for heaptap, which is made in slices. Starts zeroed. */
struct reply_timeout {
	uint32_t heartbeat;
	uint64_t checked_ns;
	uint64_t silent_ns;
};

#define WAIT_SLICE_NS 50000000

/* Whether to wait for another slice. */
bool timeout_has_time_left(struct reply_timeout *timeout);

struct connection_reply {
	int socket; /* closed by an exec */
	int descriptors[2];
	struct server_reply reply;
};

/* On success, the caller closes the socket and descriptor_count descriptors. */
bool client_ask(const struct client_request *request, size_t descriptor_count,
		struct connection_reply *answer);
void client_send(int socket, const struct client_request *request);
