#include "engine/preload/follow/processes.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "engine/preload/follow/descendants.h"
#include "engine/preload/follow/tracee.h"
#include "target/pidfd.h"

#define DEAD_AT_ONCE 64
#define INSPECTION_NS_PER_MEMBER (25 * NS_PER_MS)

struct family {
	struct household household;
	struct started_command *command;
	int epoll_fd;
	GHashTable *members;		 /* by pid */
	GHashTable *displaced;		 /* likewise: dead ones whose pids have gone to others */
	struct descendants *descendants; /* NULL unless they are followed */
	uint64_t next_inspection_ns;
};

struct error *family_new(const struct engine_settings *settings, struct family **out)
{
	AUTO_CLOSE int own_pid_fd = SYSCALL(pidfd_open, getpid());
	const int epoll_fd = own_pid_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return error_hint(error_errno(own_pid_fd < 0 ? -own_pid_fd : errno,
					      "cannot watch for the end of a process"),
				  "the preload engine needs Linux 5.3 or later");

	struct family *family = g_new(struct family, 1);

	*family = (struct family){
		.household = { .settings = settings,
			       .roll = roll_new(settings->recording->profile),
			       .ticks_give_order = ticks_give_order() },
		.command = settings->command,
		.epoll_fd = epoll_fd,
		.members = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)member_free),
		.displaced = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)member_free),
	};
	if (settings->follow_children)
		family->descendants = descendants_new(settings->command->pid);
	tick_scale_update(&family->household.scale, settings->recording);
	*out = family;
	return NULL;
}

void family_free(struct family *family)
{
	if (!family)
		return;
	g_hash_table_unref(family->members);
	g_hash_table_unref(family->displaced);
	roll_free(family->household.roll);
	descendants_free(family->descendants);
	close(family->epoll_fd);
	g_free(family);
}

int family_fd(const struct family *family)
{
	return family->epoll_fd;
}

static struct member *find(const struct family *family, pid_t pid)
{
	return g_hash_table_lookup(family->members, GINT_TO_POINTER(pid));
}

static bool is_member(pid_t pid, const void *family)
{
	return find(family, pid);
}

bool family_follows_children(const struct family *family)
{
	return family->descendants;
}

bool family_includes(const struct family *family, pid_t pid)
{
	return pid == family->command->pid ||
	       (family->descendants && is_descendant(pid, is_member, family));
}

static struct member *add(struct family *family, pid_t pid, bool may_be_alive)
{
	struct member *member = member_new(&family->household, pid, may_be_alive);
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = pid };

	epoll_ctl(family->epoll_fd, EPOLL_CTL_ADD, member->pid_fd, &event);
	g_hash_table_insert(family->members, GINT_TO_POINTER(pid), member);
	return member;
}

/* For news of a process that has just begun. The last with its pid may not be buried yet. */
static struct member *find_current(struct family *family, pid_t pid)
{
	struct member *member = find(family, pid);
	struct member *earlier = g_hash_table_lookup(family->displaced, GINT_TO_POINTER(pid));

	if (!member || !pidfd_is_reaped(member->pid_fd) || (kill(pid, 0) && errno == ESRCH))
		return member;
	if (earlier)
		member_bury(earlier);
	g_hash_table_steal(family->members, GINT_TO_POINTER(pid));
	g_hash_table_insert(family->displaced, GINT_TO_POINTER(pid), member);
	return NULL;
}

static void bury(struct family *family, struct member *member)
{
	member_bury(member);
	g_hash_table_remove(family->members, GINT_TO_POINTER(member->pid));
}

static gboolean has_image_number(G_GNUC_UNUSED void *pid, void *member, void *number)
{
	return ((struct member *)member)->image_number == GPOINTER_TO_UINT(number);
}

static const struct image *find_parent(const struct family *family, const struct request *hello)
{
	const struct member *parent =
		hello->kind == REQUEST_FORKED
			? g_hash_table_find(family->members, has_image_number,
					    GUINT_TO_POINTER(hello->parent_image))
			: NULL;

	return parent ? parent->image : NULL;
}

int family_welcome(struct family *family, pid_t pid, const struct request *hello)
{
	struct member *member = find_current(family, pid) ?: add(family, pid, true);
	const struct image *parent = find_parent(family, hello);
	const int channel_fd =
		member_welcome(member, hello, parent == member->image ? NULL : parent);

	if (member->pid_fd < 0)
		bury(family, member);
	return channel_fd;
}

void family_before_exec(struct family *family, pid_t pid)
{
	if (find(family, pid))
		member_before_exec(find(family, pid));
}

bool family_is_being_read(const struct family *family, pid_t pid)
{
	const struct member *member = find(family, pid);

	return member && member->image && member->image->is_being_read;
}

static void expect(struct family *family, struct member *member, const char *command,
		   unsigned obstacle)
{
	member_expect(member, command, obstacle);
	if (member->pid_fd < 0)
		bury(family, member);
}

void family_expect(struct family *family, pid_t pid, const char *command, unsigned obstacle)
{
	expect(family, find(family, pid) ?: add(family, pid, true), command, obstacle);
}

void family_list_untraced(struct family *family, pid_t pid, const char *command, unsigned obstacle)
{
	/* The pid is a target's word, and may be of another namespace. */
	if (family->descendants && !find_current(family, pid))
		expect(family, add(family, pid, family_includes(family, pid)), command, obstacle);
}

void family_take_note(struct family *family, union note note)
{
	struct roll *roll = family->household.roll;
	struct member *member = g_hash_table_lookup(family->displaced, GINT_TO_POINTER(note.pid))
					?: find(family, note.pid);

	if (member)
		member->wait_status = note.wait_status;
	else
		roll_learn_ending(roll, note.pid, note.wait_status);
	if (!family->descendants)
		return;
	/* A vfork's child whose exec has failed is heard of in no other way. */
	if (note.kind == NOTE_EXITING && !member)
		roll_enter(roll, note.pid);
	else if (note.kind == NOTE_REAPED)
		roll_reaped(roll, note.pid, note.wait_status);
}

static void reap_children(struct family *family)
{
	int wait_status;
	pid_t child;

	while ((child = waitpid(-1, &wait_status, WNOHANG | __WALL)) > 0) {
		const bool is_foreign = family->descendants &&
					descendants_predate_command(family->descendants, child);

		command_note_status(family->command, child, wait_status);
		if (!is_foreign)
			family_take_note(family, (union note){ .kind = NOTE_REAPED,
							       .pid = child,
							       .wait_status = wait_status });
	}
}

GArray *family_find_dead(struct family *family)
{
	struct epoll_event events[DEAD_AT_ONCE];
	const int count = epoll_wait(family->epoll_fd, events, DEAD_AT_ONCE, 0);
	GArray *dead = g_array_new(FALSE, FALSE, sizeof(pid_t));

	reap_children(family);
	for (int i = 0; i < count; i++)
		g_array_append_val(dead, events[i].data.u32);
	return dead;
}

static void for_each_member(GHashTable *table, void (*action)(struct member *member))
{
	GHashTableIter members;
	void *member;

	g_hash_table_iter_init(&members, table);
	while (g_hash_table_iter_next(&members, NULL, &member))
		action(member);
}

void family_bury(struct family *family, const GArray *dead)
{
	for_each_member(family->displaced, member_bury);
	FOR_EACH(const pid_t, pid, dead)
		if (find(family, *pid) &&
		    !g_hash_table_contains(family->displaced, GINT_TO_POINTER(*pid)))
			bury(family, find(family, *pid));
	g_hash_table_remove_all(family->displaced);
}

static void list_strangers(struct family *family, enum urgency urgency)
{
	if (!family->descendants)
		return;

	g_autoptr(GArray) strangers =
		descendants_survey(family->descendants, urgency, is_member, family);

	FOR_EACH(const pid_t, pid, strangers)
		family_list_untraced(family, *pid, NULL, OBSTACLE_UNANNOUNCED);
}

void family_survey(struct family *family)
{
	const uint64_t now_ns = clock_now_ns();

	if (now_ns >= family->next_inspection_ns) {
		for_each_member(family->members, member_inspect);
		family->next_inspection_ns =
			now_ns + g_hash_table_size(family->members) * INSPECTION_NS_PER_MEMBER;
	}
	list_strangers(family, g_hash_table_size(family->members) ? SURVEY_ROUTINE : SURVEY_URGENT);
}

void family_call_roll(struct family *family)
{
	roll_call(family->household.roll);
}

bool family_is_gone(const struct family *family)
{
	return family->command->has_ended && !g_hash_table_size(family->members) &&
	       (!family->descendants || descendants_are_gone(family->descendants));
}

void family_close(struct family *family)
{
	for_each_member(family->members, member_leave);
	list_strangers(family, SURVEY_LAST);
}
