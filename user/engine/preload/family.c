#include "engine/preload/family.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "engine/preload/descendants.h"
#include "engine/preload/obstacles.h"

#define DEAD_AT_ONCE 64
#define INSPECTION_NS_PER_MEMBER (5 * NS_PER_MS)

struct member {
	pid_t pid;
	int pid_fd;
	int wait_status;
	uint32_t image_number;
	struct image *image; /* its engine_state is the reader, if it is traced */
	char *expected_command;
	struct footprints footprints; /* at the start of its image */
	bool was_seen_dead;
	bool has_missed_children;
};

struct family {
	const struct engine_settings *settings;
	int epoll_fd;
	GHashTable *members;	 /* by pid */
	GHashTable *unexplained; /* pid to the struct process that ended, we don't know how */
	struct descendants *descendants;
	uint32_t image_count;
	uint64_t next_inspection_ns;
	bool ticks_give_order;
	struct tick_scale scale;
};

static struct reader *reader_of(const struct member *member)
{
	return member->image ? member->image->engine_state : NULL;
}

static void member_free(void *pointer)
{
	struct member *member = pointer;

	if (reader_of(member))
		reader_free(reader_of(member));
	close_fd(&member->pid_fd);
	g_free(member->expected_command);
	g_free(member);
}

struct error *family_new(const struct engine_settings *settings, struct family **out)
{
	AUTO_CLOSE int own_pid_fd = SYSCALL(pidfd_open, getpid());
	const int epoll_fd = own_pid_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return error_hint(error_errno(own_pid_fd < 0 ? -own_pid_fd : errno,
					      "cannot watch for the end of a process"),
				  "the preload engine needs Linux 5.3 or later");

	struct family *family = g_new0(struct family, 1);

	family->settings = settings;
	family->epoll_fd = epoll_fd;
	family->members = g_hash_table_new_full(NULL, NULL, NULL, member_free);
	family->unexplained = g_hash_table_new(NULL, NULL);
	if (settings->follow_children)
		family->descendants = descendants_new(settings->command->pid);
	family->ticks_give_order = ticks_give_order();
	tick_scale_update(&family->scale, settings->recording);
	*out = family;
	return NULL;
}

void family_free(struct family *family)
{
	if (!family)
		return;
	g_hash_table_unref(family->members);
	g_hash_table_unref(family->unexplained);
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
	return pid == family->settings->command->pid ||
	       (family->descendants && is_descendant(pid, is_member, family));
}

/* Its pid_fd is below 0 if it has gone already. */
static struct member *find_or_add(struct family *family, pid_t pid, bool may_be_alive)
{
	struct member *member = find(family, pid);
	struct epoll_event event = { .events = EPOLLIN, .data.u32 = pid };

	if (member)
		return member;
	member = g_new0(struct member, 1);
	member->pid = pid;
	member->pid_fd = may_be_alive ? SYSCALL(pidfd_open, pid) : -1;
	member->wait_status = NO_STATUS;
	epoll_ctl(family->epoll_fd, EPOLL_CTL_ADD, member->pid_fd, &event);
	g_hash_table_insert(family->members, GINT_TO_POINTER(pid), member);
	g_hash_table_remove(family->unexplained, GINT_TO_POINTER(pid));
	return member;
}

static void end_image(struct family *family, struct member *member, enum ending ending)
{
	const struct engine_settings *settings = family->settings;
	struct image *image = g_steal_pointer(&member->image);

	if (!image)
		return;

	struct reader *reader = image->engine_state;

	image->process->ending = ending;
	if (ending == ENDING_GONE && member->wait_status != NO_STATUS)
		process_set_ending(image->process, member->wait_status);
	if (reader) {
		reader_drain(reader);
		reader_tell_of_waiting(reader);
		reader_export_counts(reader);
		reader_export_threads(reader);
		reader_free(reader);
		image->engine_state = NULL;
	}
	if (image->process->ending == ENDING_GONE)
		g_hash_table_insert(family->unexplained, GINT_TO_POINTER(member->pid),
				    image->process);
	image->process->end_ns = recording_now_ns(settings->recording);
	settings->after_exit(image, settings->context);
	recording_end_image(settings->recording, image);
}

static void start_image(struct family *family, struct member *member, enum origin origin,
			const struct image *parent)
{
	end_image(family, member, ENDING_EXEC);
	g_clear_pointer(&member->expected_command, g_free);
	member->image =
		recording_start_image(family->settings->recording, member->pid, origin, parent);
	member->image_number = ++family->image_count;
}

static void start_untraced(struct family *family, struct member *member, const char *command,
			   unsigned obstacle)
{
	struct recording *recording = family->settings->recording;
	const char *kept = profile_string(recording->profile, command);

	start_image(family, member, ORIGIN_EXEC, NULL);
	/* The process may be gone, and /proc with it. */
	if (kept && *kept) {
		g_autofree char *path = g_strndup(kept, strcspn(kept, " "));
		g_autofree char *name = g_path_get_basename(path);

		member->image->process->command = kept;
		member->image->process->name = profile_string(recording->profile, name);
	}
	recording_mark_untraced(recording, member->image->process, obstacle_reason(obstacle));
}

static void give_up_on(struct family *family, struct member *member)
{
	const struct started_command *command = family->settings->command;

	if (member->expected_command &&
	    (member->pid != command->pid || !failed(command_exec_error(command))))
		start_untraced(family, member, member->expected_command, OBSTACLE_NOT_LOADED);
}

static void miss_children(const struct family *family, struct member *member, const char *verb)
{
	struct profile *profile = family->settings->recording->profile;

	if (!family->descendants || member->has_missed_children)
		return;
	member->has_missed_children = true;
	profile->losses[LOSS_NOT_FOLLOWED]++;
	profile_notice(profile, "%s %s programs without libc; only --engine bpf follows those.",
		       member->image->process->name, verb);
}

/* Go, for one, starts programs and becomes another without libc. */
static void inspect(struct family *family, struct member *member)
{
	const struct footprints before = member->footprints, now = footprints_of(member->pid);
	const struct reader *reader = reader_of(member);

	member->was_seen_dead |= now.is_zombie;
	if (member->wait_status == NO_STATUS)
		member->wait_status = now.wait_status;
	if (!reader)
		return;
	if (now.child_faults > before.child_faults && !reader->channel->minds_children)
		miss_children(family, member, "started");
	if (now.stack_start && before.stack_start && now.stack_start != before.stack_start)
		start_untraced(family, member, NULL, OBSTACLE_UNANNOUNCED);
}

static void bury(struct family *family, struct member *member)
{
	if (member->pid_fd >= 0 && (!member->was_seen_dead || member->wait_status == NO_STATUS))
		inspect(family, member);
	/* Its parent was quicker than we were, and the evidence has gone. */
	if (!member->was_seen_dead && reader_of(member) && code_is_go(reader_of(member)->code))
		miss_children(family, member, "is written in Go, and may have started");
	give_up_on(family, member);
	end_image(family, member, ENDING_GONE);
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

static void configure(const struct family *family, const struct member *member,
		      struct reader *reader, const struct request *hello)
{
	const struct profile *profile = family->settings->recording->profile;
	const enum allocator allocator = code_allocator(reader->code, hello->malloc_address);
	struct image *image = member->image;

	image->process->allocator = allocator;
	image->sees_maps = true;
	/* These call the kernel themselves, and not through a symbol. */
	if (allocator == ALLOCATOR_GLIBC || allocator == ALLOCATOR_TCMALLOC ||
	    allocator == ALLOCATOR_SANITIZER || allocator == ALLOCATOR_OTHER)
		map_table_miss_allocator_calls(image->maps);
	if (hello->kind == REQUEST_EXECED)
		code_publish_entry_points(reader->code);
	reader->channel->settings = (struct channel_settings){
		.image = member->image_number,
		.ring_limit = reader->ring_limit,
		.is_counted = true,
		.has_stacks = profile->has_stacks,
		.ticks_give_order = family->ticks_give_order,
		.is_self_contained = allocator == ALLOCATOR_GLIBC ||
				     allocator == ALLOCATOR_JEMALLOC ||
				     allocator == ALLOCATOR_TCMALLOC,
		.sample_bytes = profile->sample_bytes,
	};
	image->engine_state = reader;
}

int family_welcome(struct family *family, pid_t pid, const struct request *hello)
{
	struct recording *recording = family->settings->recording;
	struct member *member = find_or_add(family, pid, true);
	struct reader *reader;
	int channel_fd = -1;

	end_image(family, member, ENDING_EXEC);
	start_image(family, member, hello->kind == REQUEST_FORKED ? ORIGIN_FORK : ORIGIN_EXEC,
		    find_parent(family, hello));

	struct error *error =
		reader_new(family->settings, member->image, &family->scale, &channel_fd, &reader);

	if (error) {
		recording_mark_untraced(recording, member->image->process, error->message);
		error_free(error);
	} else if (hello->obstacle != OBSTACLE_NONE) {
		/* Its channel says that nothing is counted, and its children are still followed. */
		recording_mark_untraced(recording, member->image->process,
					obstacle_reason(hello->obstacle));
		reader_free(reader);
	} else {
		configure(family, member, reader, hello);
		member->footprints = footprints_of(pid);
	}
	if (member->pid_fd < 0)
		bury(family, member);
	return channel_fd;
}

void family_before_exec(struct family *family, pid_t pid)
{
	struct member *member = find(family, pid);

	if (!member || !reader_of(member))
		return;
	member->footprints.stack_start = 0;
	reader_drain(reader_of(member));
	reader_before_exit(reader_of(member));
}

void family_expect(struct family *family, pid_t pid, const char *command, unsigned obstacle)
{
	struct member *member = find_or_add(family, pid, true);

	if (obstacle == OBSTACLE_NONE) {
		end_image(family, member, ENDING_EXEC);
		g_free(member->expected_command);
		member->expected_command = g_strdup(command);
	} else {
		start_untraced(family, member, command, obstacle);
	}
	if (member->pid_fd < 0)
		bury(family, member);
}

void family_list_untraced(struct family *family, pid_t pid, const char *command, unsigned obstacle)
{
	if (!family->descendants || find(family, pid))
		return;

	/* The pid is a target's word, and may be of another namespace. */
	struct member *member = find_or_add(family, pid, family_includes(family, pid));

	start_untraced(family, member, command, obstacle);
	if (member->pid_fd < 0)
		bury(family, member);
}

static void learn_status(struct family *family, pid_t pid, int wait_status)
{
	struct member *member = find(family, pid);
	struct process *ended = g_hash_table_lookup(family->unexplained, GINT_TO_POINTER(pid));

	if (member) {
		member->wait_status = wait_status;
	} else if (ended) {
		process_set_ending(ended, wait_status);
		g_hash_table_remove(family->unexplained, GINT_TO_POINTER(pid));
	}
}

void family_take_note(struct family *family, union note note)
{
	if (note.kind == NOTE_ENDED)
		learn_status(family, note.pid, note.wait_status);
	else if (family->descendants)
		family->settings->recording->profile->losses[LOSS_NOT_FOLLOWED]++;
}

static void reap_children(struct family *family)
{
	siginfo_t child;
	int wait_status;

	while (!waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) && child.si_pid) {
		if (find(family, child.si_pid))
			inspect(family, find(family, child.si_pid));
		if (waitpid(child.si_pid, &wait_status, WNOHANG | __WALL) <= 0)
			return;
		command_note_status(family->settings->command, child.si_pid, wait_status);
		learn_status(family, child.si_pid, wait_status);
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

void family_bury(struct family *family, const GArray *dead)
{
	FOR_EACH(const pid_t, pid, dead)
		if (find(family, *pid))
			bury(family, find(family, *pid));
}

static void inspect_member(G_GNUC_UNUSED void *pid, void *member, void *family)
{
	inspect(family, member);
}

void family_survey(struct family *family)
{
	const uint64_t now_ns = clock_now_ns();

	if (now_ns >= family->next_inspection_ns) {
		g_hash_table_foreach(family->members, inspect_member, family);
		family->next_inspection_ns =
			now_ns + g_hash_table_size(family->members) * INSPECTION_NS_PER_MEMBER;
	}
	if (!family->descendants)
		return;

	g_autoptr(GArray) strangers = descendants_survey(
		family->descendants, !g_hash_table_size(family->members), is_member, family);

	FOR_EACH(const pid_t, pid, strangers)
		family_list_untraced(family, *pid, NULL, OBSTACLE_UNANNOUNCED);
}

bool family_is_gone(const struct family *family)
{
	return family->settings->command->has_ended && !g_hash_table_size(family->members) &&
	       (!family->descendants || descendants_are_gone(family->descendants));
}

void family_close(struct family *family)
{
	GHashTableIter members;
	void *member;

	g_hash_table_iter_init(&members, family->members);
	while (g_hash_table_iter_next(&members, NULL, &member))
		give_up_on(family, member);
}
