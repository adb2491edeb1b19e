/*
 * How a process and heaptap find each other. A process holds no descriptor while it runs: it
 * connects to heaptap's abstract socket only when it starts, and when it starts a program. heaptap
 * answers its own descendants alone, and proves its identity with a secret that no request carries.
 */
#pragma once

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "agent/shared/program.h"
#include "agent/shared/system.h"

#define PRELOAD_VARIABLE "LD_PRELOAD"
#define TICKET_VARIABLE "HEAPTAP_PRELOAD"

/* The value of TICKET_VARIABLE, in hexadecimal digits. */
struct ticket {
	char address[32];
	char secret[32];
};

static inline socklen_t ticket_address(const struct ticket *ticket, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	__builtin_memcpy(address->sun_path + 1, ticket->address, sizeof(ticket->address));
	return offsetof(struct sockaddr_un, sun_path) + 1 + sizeof(ticket->address);
}

enum request_kind {
	/* The reply brings the session and a channel. */
	REQUEST_EXECED,
	REQUEST_FORKED,
	/* The reply brings the library. If the socket then just closes, the exec has happened. */
	REQUEST_WILL_EXEC,
	REQUEST_WILL_SPAWN,
	/* These follow a WILL_EXEC or WILL_SPAWN on its socket, and get no reply. */
	REQUEST_LATE_OBSTACLE, /* an obstacle has turned up since */
	REQUEST_FAILED,
	REQUEST_SPAWNED,
	/* This follows an EXECED or FORKED that has had no reply in time. */
	REQUEST_GAVE_UP,
};

struct client_request {
	uint32_t kind;	       /* enum request_kind */
	uint32_t obstacle;     /* enum obstacle */
	uint32_t parent_image; /* of a fork */
	int32_t child;	       /* that was spawned */
	char command[256];
};

#define LIBRARY_PATH_BYTES 48

struct server_reply {
	struct ticket ticket;
	/* The library among heaptap's own descriptors, for a child that can inherit none. */
	char library_path[LIBRARY_PATH_BYTES];
};

/* Room for the descriptors that come with a reply. */
union descriptors {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(2 * sizeof(int))];
};

/* An exit note tells how a process has ended. The pid is in the sender's namespace. */
enum exit_note_kind {
	NOTE_NONE,
	NOTE_EXITING, /* from the process itself */
	NOTE_ENDED,
	NOTE_REAPED,
};

union exit_note {
	uint64_t word;
	struct {
		int32_t pid;
		uint16_t wait_status;
		uint16_t kind; /* enum exit_note_kind */
	};
};

#define SESSION_NOTES 256

/* Memory that every process of a trace shares, whatever its user: nothing secret, none trusted. */
struct trace_session {
	/* A robust futex: the kernel marks it FUTEX_OWNER_DIED when the trace is over. */
	_Atomic uint32_t owner;
	_Atomic uint32_t heartbeat; /* counts up for as long as heaptap is not stopped or blocked */
	_Atomic uint32_t stalled_heartbeat; /* at which a process gave up waiting */
	_Atomic uint32_t wakeups;
	_Atomic uint32_t is_awake;	       /* woken, and not yet idle again */
	_Atomic uint32_t missed_calls;	       /* requests and notes that did not get through */
	_Atomic uint64_t notes[SESSION_NOTES]; /* in no order */
};
