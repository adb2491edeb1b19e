#include "agent/preload/client.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"

#define MAX_SILENCE_NS (2 * NS_PER_S)
/* A new program cannot see the heartbeat yet, to tell a stopped heaptap from a busy one. */
#define MAX_FIRST_SILENCE_NS (10 * NS_PER_S)
#define NOTE_PAUSE_NS 200000

bool heaptap_is_alive(void)
{
	return library.session && !(LOAD(library.session->owner, relaxed) & FUTEX_OWNER_DIED);
}

void client_wake_heaptap(void)
{
	struct trace_session *session = library.session;

	if (atomic_exchange(&session->is_awake, true))
		return;
	session->wakeups++;
	futex_wake(&session->wakeups);
}

/* A slice counts for no more than its length, since the target may have been stopped as well. */
static void count_silence(struct reply_timeout *timeout)
{
	struct timespec now = { 0 };
	const bool has_clock = !SYSCALL(clock_gettime, CLOCK_MONOTONIC, &now);
	/* In a sandbox, ticks are near enough to nanoseconds. */
	const uint64_t now_ns = has_clock ? now.tv_sec * NS_PER_S + now.tv_nsec : ticks_now();
	const uint64_t elapsed_ns = now_ns - timeout->checked_ns;

	timeout->silent_ns += elapsed_ns < WAIT_SLICE_NS ? elapsed_ns : WAIT_SLICE_NS;
	timeout->checked_ns = now_ns;
}

bool timeout_has_time_left(struct reply_timeout *timeout)
{
	struct trace_session *session = library.session;

	if (!session) {
		count_silence(timeout);
		return timeout->silent_ns < MAX_FIRST_SILENCE_NS;
	}

	const uint32_t heartbeat = session->heartbeat;

	if (!heaptap_is_alive() || heartbeat == session->stalled_heartbeat)
		return false;
	if (heartbeat != timeout->heartbeat) {
		*timeout = (struct reply_timeout){ .heartbeat = heartbeat };
		return true;
	}
	count_silence(timeout);
	if (timeout->silent_ns < MAX_SILENCE_NS)
		return true;
	session->stalled_heartbeat = heartbeat;
	return false;
}

void client_count_missed(void)
{
	if (library.session)
		library.session->missed_calls++;
}

static bool place_note(union exit_note note)
{
	for (size_t i = 0; i < SESSION_NOTES; i++) {
		_Atomic uint64_t *slot = &library.session->notes[i];

		if (!LOAD(*slot, relaxed) &&
		    atomic_compare_exchange_strong(slot, &(uint64_t){ 0 }, note.word))
			return true;
	}
	return false;
}

void client_note_exit(enum exit_note_kind kind, pid_t pid, int wait_status)
{
	const union exit_note note = { .kind = kind, .pid = pid, .wait_status = wait_status };
	struct reply_timeout timeout = { 0 };

	while (heaptap_is_alive() && !place_note(note)) {
		if (!timeout_has_time_left(&timeout)) {
			client_count_missed();
			return;
		}
		client_wake_heaptap();
		SYSCALL(nanosleep, &(struct timespec){ .tv_nsec = NOTE_PAUSE_NS });
	}
}

static int connect_to_heaptap(struct reply_timeout *timeout)
{
	const struct timespec pause = { .tv_nsec = WAIT_SLICE_NS };
	struct sockaddr_un address;
	const socklen_t size = ticket_address(&library.ticket, &address);
	const int fd = SYSCALL(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK);

	while (fd >= 0 && timeout_has_time_left(timeout)) {
		const long result = SYSCALL(connect, fd, &address, size);

		if (!result)
			return fd;
		if (result != -EAGAIN)
			break;
		SYSCALL(nanosleep, &pause);
	}
	SYSCALL(close, fd);
	return -1;
}

static bool await_reply(int fd, struct reply_timeout *timeout)
{
	struct pollfd watched = { .fd = fd, .events = POLLIN };

	do {
		struct timespec slice = { .tv_nsec = WAIT_SLICE_NS };

		if (SYSCALL(ppoll, &watched, 1, &slice) > 0)
			return true;
	} while (timeout_has_time_left(timeout));
	return false;
}

static bool receive_reply(struct connection_reply *answer, size_t descriptor_count)
{
	union descriptors control = { .bytes = "" };
	struct iovec data = { &answer->reply, sizeof(answer->reply) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	if (SYSCALL(recvmsg, answer->socket, &message, MSG_CMSG_CLOEXEC) <= 0 ||
	    !message.msg_controllen)
		return false;

	const size_t count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);

	memcpy(answer->descriptors, CMSG_DATA(&control.header), sizeof(answer->descriptors));
	if (count == descriptor_count && strncmp(answer->reply.ticket.secret, library.ticket.secret,
						 sizeof(library.ticket.secret)) == 0)
		return true;
	for (size_t i = 0; i < count && i < 2; i++)
		SYSCALL(close, answer->descriptors[i]);
	return false;
}

void client_send(int socket, const struct client_request *request)
{
	SYSCALL(sendto, socket, request, sizeof(*request), MSG_NOSIGNAL);
}

bool client_ask(const struct client_request *request, size_t descriptor_count,
		struct connection_reply *answer)
{
	struct reply_timeout timeout = { 0 };

	*answer = (struct connection_reply){ .socket = connect_to_heaptap(&timeout) };
	if (answer->socket >= 0) {
		client_send(answer->socket, request);
		if (await_reply(answer->socket, &timeout) &&
		    receive_reply(answer, descriptor_count))
			return true;
		if (request->kind == REQUEST_EXECED || request->kind == REQUEST_FORKED)
			client_send(answer->socket,
				    &(struct client_request){ .kind = REQUEST_GAVE_UP });
		SYSCALL(close, answer->socket);
	}
	return false;
}
