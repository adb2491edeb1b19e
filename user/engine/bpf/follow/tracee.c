#include "engine/bpf/follow/tracee.h"

#include <linux/kcmp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/log.h"
#include "target/pidfd.h"

#define SLOW_TO_RELEASE 200

/* When a host thread exits, other hosts must keep the probes until we have heard of that. */
#define HOSTS 4

static void tracee_free(void *data)
{
	struct tracee *tracee = data;

	attachment_clear(&tracee->attachment);
	target_root_unref(tracee->last_root);
	close_fd(&tracee->pidfd);
	close_fd(&tracee->code_lock);
	g_free(tracee);
}

void tracees_init(struct tracees *tracees, const struct engine_settings *settings,
		  struct probes *probes, struct slots *slots, const struct programs *programs)
{
	*tracees = (struct tracees){ .settings = settings,
				     .probes = probes,
				     .slots = slots,
				     .programs = programs,
				     .by_pid = g_hash_table_new_full(NULL, NULL, NULL, tracee_free),
				     .ended = g_ptr_array_new(),
				     .deaths = epoll_create1(EPOLL_CLOEXEC) };
}

static void forget(struct tracees *tracees, struct tracee *tracee)
{
	g_queue_unlink(&tracees->newest_first, &tracee->link);
	g_hash_table_remove(tracees->by_pid, GINT_TO_POINTER(tracee->pid));
}

void tracees_release(struct tracees *tracees)
{
	if (tracees->newest_first.length >= SLOW_TO_RELEASE)
		log_notice("taking the probes off %u processes; the kernel needs a while for that",
			   tracees->newest_first.length);
	while (tracees->newest_first.head)
		forget(tracees, tracees->newest_first.head->data);
}

void tracees_clear(struct tracees *tracees)
{
	if (!tracees->by_pid)
		return;
	g_clear_pointer(&tracees->by_pid, g_hash_table_unref);
	g_ptr_array_unref(tracees->ended);
	g_queue_clear(&tracees->dying);
	close_fd(&tracees->deaths);
}

struct tracee *tracees_find(const struct tracees *tracees, pid_t pid)
{
	return g_hash_table_lookup(tracees->by_pid, GINT_TO_POINTER(pid));
}

struct tracee *tracee_new(struct tracees *tracees, pid_t pid)
{
	struct epoll_event death = { .events = EPOLLIN, .data.u32 = pid };
	struct tracee *tracee = tracees_find(tracees, pid);

	if (tracee) /* its pid has been given out again */
		tracee_remove(tracees, tracee);
	tracee = g_new0(struct tracee, 1);
	tracee->pid = pid;
	tracee->code_lock = -1;
	attachment_init(&tracee->attachment, pid, HOSTS, tracees->settings->follow_children);
	g_hash_table_insert(tracees->by_pid, GINT_TO_POINTER(pid), tracee);
	tracee->link.data = tracee;
	g_queue_push_head_link(&tracees->newest_first, &tracee->link);
	tracee->pidfd = (int)syscall(SYS_pidfd_open, tracee->pid, 0);
	tracee->found_ns = clock_now_ns();
	/* For a process that is gone already, an eventfd that is always readable stands in. */
	if (tracee->pidfd < 0)
		tracee->pidfd = eventfd(1, EFD_CLOEXEC);
	epoll_ctl(tracees->deaths, EPOLL_CTL_ADD, tracee->pidfd, &death);
	return tracee;
}

bool tracee_is_dead(const struct tracee *tracee)
{
	return poll(&(struct pollfd){ tracee->pidfd, POLLIN, 0 }, 1, 0) > 0;
}

void tracee_take_root(struct tracee *tracee, const struct tracee *from)
{
	struct target_root *root =
		target_root_borrow(from->image ? from->image->root : from->last_root);

	target_root_unref(tracee->last_root);
	tracee->last_root = root;
}

void tracees_each_attachment(struct tracees *tracees, void (*visit)(struct attachment *attachment))
{
	for (const GList *each = tracees->newest_first.tail; each; each = each->prev)
		visit(&((struct tracee *)each->data)->attachment);
}

void tracee_drop_probes(struct tracees *tracees, struct tracee *tracee)
{
	if (!tracee->attachment.events->len)
		return;
	attachment_clear(&tracee->attachment);
	attachment_init(&tracee->attachment, tracee->pid, HOSTS,
			tracees->settings->follow_children);
	/* The copies that the process has inherited go only with their originals. */
	tracees_each_attachment(tracees, attachment_renew);
	tracees_each_attachment(tracees, attachment_close_old);
}

void tracee_end_image(struct tracees *tracees, struct tracee *tracee, enum ending ending,
		      uint64_t time_ns)
{
	struct image *image = g_steal_pointer(&tracee->image);

	if (!image)
		return;
	if (image->process->ending == ENDING_RUNNING)
		image->process->ending = ending;
	image->process->end_ns = MAX(time_ns, image->process->end_ns);
	g_ptr_array_add(tracees->ended, image);
}

void tracee_remove(struct tracees *tracees, struct tracee *tracee)
{
	tracee_end_image(tracees, tracee, ENDING_GONE,
			 recording_now_ns(tracees->settings->recording));
	forget(tracees, tracee);
}

GArray *tracees_deaths(const struct tracees *tracees)
{
	const guint room = g_hash_table_size(tracees->by_pid) + 1;
	g_autofree struct epoll_event *events = g_new(struct epoll_event, room);
	const int count = epoll_wait(tracees->deaths, events, (int)room, 0);
	GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));

	for (int i = 0; i < count; i++)
		g_array_append_vals(pids, &(pid_t){ (pid_t)events[i].data.u32 }, 1);
	return pids;
}

static void remove_if_dead(struct tracees *tracees, pid_t pid)
{
	struct tracee *tracee = tracees_find(tracees, pid);

	/* The pid may have gone to another process since the list was made. */
	if (!tracee || !tracee_is_dead(tracee))
		return;
	if (tracee->image && tracee->image->process->ending == ENDING_RUNNING) {
		const int wait_status = pidfd_wait_status(tracee->pidfd, pid, true);

		if (wait_status != NO_STATUS)
			process_set_ending(tracee->image->process, wait_status);
	}
	tracee_remove(tracees, tracee);
}

void tracees_remove_dead(struct tracees *tracees, const GArray *pids)
{
	for (guint i = 0; i < pids->len; i++)
		remove_if_dead(tracees, g_array_index(pids, pid_t, i));
}

void tracees_note_birth(struct tracees *tracees, pid_t pid, uint64_t time_ns)
{
	struct tracee *tracee = tracees_find(tracees, pid);

	if (tracee && tracee->found_ns < time_ns)
		remove_if_dead(tracees, pid);
	else if (tracee && !tracee->is_listed) /* its pidfd is the new process's */
		tracee_remove(tracees, tracee);
}

bool shares_memory(pid_t one, pid_t other, bool guess)
{
	const long order = syscall(SYS_kcmp, one, other, KCMP_VM, 0, 0);

	return order < 0 ? guess : !order;
}
