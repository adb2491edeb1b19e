#include "engine/preload/follow/doorbell.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "engine/preload/channel/memory_file.h"

#define HEARTBEAT_NS (200 * NS_PER_MS)
/* A reader that takes longer for a turn is blocked, by a full pipe or a lost file server. */
#define LONGEST_TURN_NS (30 * NS_PER_S)

struct doorbell {
	struct trace_session *session;
	int session_fd;
	int event_fd;
	uint32_t notes_taken;
	_Atomic uint32_t is_listening;
	_Atomic bool is_closing;
	_Atomic uint64_t read_ns; /* when the reader last looked for notes */
	GThread *thread;
	struct robust_list_head owned;
	struct robust_list entry;
};

/* A pthread mutex would do the same, but keeps its list where a target could write to it. */
static void own_session(struct doorbell *doorbell)
{
	doorbell->entry.next = &doorbell->owned.list;
	doorbell->owned = (struct robust_list_head){
		.list.next = &doorbell->entry,
		.futex_offset = (char *)&doorbell->session->owner - (char *)&doorbell->entry,
	};
	SYSCALL(set_robust_list, &doorbell->owned, sizeof(doorbell->owned));
	doorbell->session->owner = SYSCALL(gettid);
}

static void *listen_to_bell(void *context)
{
	struct doorbell *doorbell = context;
	struct trace_session *session = doorbell->session;
	uint32_t heard = 0;

	own_session(doorbell);
	doorbell->is_listening = true;
	futex_wake(&doorbell->is_listening);
	while (!doorbell->is_closing) {
		futex_wait(&session->wakeups, heard, HEARTBEAT_NS);
		if (clock_now_ns() < doorbell->read_ns + LONGEST_TURN_NS)
			session->heartbeat++;
		if (session->wakeups == heard)
			continue;
		heard = session->wakeups;
		eventfd_write(doorbell->event_fd, 1);
	}
	return NULL;
}

struct error *doorbell_new(struct doorbell **out)
{
	AUTO_CLOSE int event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	g_autofree struct doorbell *doorbell = g_new0(struct doorbell, 1);

	if (event_fd < 0)
		return error_errno(errno, "cannot make an event descriptor");
	TRY(shared_memory_new("heaptap-session", sizeof(struct trace_session),
			      sizeof(struct trace_session), &doorbell->session_fd,
			      (void **)&doorbell->session));
	doorbell->event_fd = g_steal_fd(&event_fd);
	doorbell->session->heartbeat = 1;
	doorbell->read_ns = clock_now_ns();
	doorbell->thread = g_thread_try_new("doorbell", listen_to_bell, doorbell, NULL);
	if (!doorbell->thread) {
		doorbell_free(g_steal_pointer(&doorbell));
		return error_hint(error_new("cannot start a thread"), "raise ulimit -u");
	}
	while (!doorbell->is_listening)
		futex_wait(&doorbell->is_listening, false, HEARTBEAT_NS);
	*out = g_steal_pointer(&doorbell);
	return NULL;
}

void doorbell_close(struct doorbell *doorbell)
{
	doorbell->is_closing = true;
	doorbell->session->wakeups++;
	futex_wake(&doorbell->session->wakeups);
	g_clear_pointer(&doorbell->thread, g_thread_join);
}

void doorbell_free(struct doorbell *doorbell)
{
	if (!doorbell)
		return;
	doorbell_close(doorbell);
	munmap(doorbell->session, sizeof(struct trace_session));
	close(doorbell->session_fd);
	close(doorbell->event_fd);
	g_free(doorbell);
}

int doorbell_session_fd(const struct doorbell *doorbell)
{
	return doorbell->session_fd;
}

int doorbell_fd(const struct doorbell *doorbell)
{
	return doorbell->event_fd;
}

bool doorbell_reset(struct doorbell *doorbell)
{
	eventfd_t count;

	eventfd_read(doorbell->event_fd, &count);
	return atomic_exchange(&doorbell->session->is_awake, false);
}

uint32_t doorbell_take_missed_calls(struct doorbell *doorbell)
{
	return atomic_exchange(&doorbell->session->missed_calls, 0);
}

bool doorbell_take_note(struct doorbell *doorbell, union exit_note *note)
{
	struct trace_session *session = doorbell->session;

	while (doorbell->notes_taken < SESSION_NOTES) {
		_Atomic uint64_t *slot = &session->notes[doorbell->notes_taken++];

		if (LOAD(*slot, relaxed)) {
			note->word = atomic_exchange(slot, 0);
			return true;
		}
	}
	doorbell->notes_taken = 0;
	doorbell->read_ns = clock_now_ns();
	return false;
}
