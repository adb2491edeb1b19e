#include "engine/preload/follow/tracee.h"

#include "engine/preload/channel/allocators.h"
#include "engine/preload/exec_audit/kernel_evidence.h"
#include "engine/preload/follow/obstacles.h"
#include "memory/allocators/in_use.h"
#include "target/pidfd.h"
#include "target/process.h"

static struct recording *recording_of(const struct preload_tracee *tracee)
{
	return tracee->shared->settings->recording;
}

static struct channel_reader *reader_of(const struct preload_tracee *tracee)
{
	return tracee->image ? tracee->image->engine_state : NULL;
}

static void mark_untraced(const struct preload_tracee *tracee, const char *reason)
{
	recording_mark_untraced(recording_of(tracee), tracee->image->process, reason);
}

struct preload_tracee *preload_tracee_new(struct tracee_shared *shared, pid_t pid,
					  bool may_be_alive)
{
	struct preload_tracee *tracee = g_new(struct preload_tracee, 1);
	struct process_status status;

	*tracee = (struct preload_tracee){ .shared = shared,
					   .pid = pid,
					   .pid_fd = may_be_alive ? SYSCALL(pidfd_open, pid) : -1,
					   .wait_status = NO_STATUS,
					   .exec_detector = -1 };
	audit_add_known(shared->audit, pid);
	/* A parent in the same pid namespace reports the process under another number. */
	if (may_be_alive && !failed(process_read_status(pid, &status)) && status.own_pid != pid)
		audit_add_known(shared->audit, status.own_pid);
	return tracee;
}

void preload_tracee_free(struct preload_tracee *tracee)
{
	if (reader_of(tracee))
		reader_free(reader_of(tracee));
	close_fd(&tracee->pid_fd);
	close_fd(&tracee->exec_detector);
	g_free(tracee->expected_command);
	g_free(tracee);
}

static void end_image(struct preload_tracee *tracee, enum ending ending)
{
	const struct engine_settings *settings = tracee->shared->settings;
	struct image *image = g_steal_pointer(&tracee->image);

	if (!image)
		return;
	image->process->ending = ending;
	if (ending == ENDING_GONE && tracee->wait_status != NO_STATUS)
		process_set_ending(image->process, tracee->wait_status);
	else if (ending == ENDING_GONE)
		audit_await_ending(tracee->shared->audit, image->process);
	g_clear_pointer(&image->engine_state, reader_finish);
	close_fd(&tracee->exec_detector);
	image->process->end_ns = recording_now_ns(settings->recording);
	settings->after_exit(image, settings->context);
	recording_end_image(settings->recording, image);
}

static void start_image(struct preload_tracee *tracee, enum origin origin,
			const struct image *parent)
{
	end_image(tracee, ENDING_EXEC);
	g_clear_pointer(&tracee->expected_command, g_free);
	tracee->image = recording_start_image(recording_of(tracee), tracee->pid, origin, parent);
	tracee->image_number = ++tracee->shared->image_count;
	tracee->has_missed_programs = false;
}

static void start_untraced(struct preload_tracee *tracee, const char *command, unsigned obstacle)
{
	struct recording *recording = recording_of(tracee);
	const char *kept = profile_string(recording->profile, command);

	start_image(tracee, ORIGIN_EXEC, NULL);
	/* The process may be gone, and /proc with it. */
	if (kept && *kept) {
		g_autofree char *path = g_strndup(kept, strcspn(kept, " "));
		g_autofree char *name = g_path_get_basename(path);

		tracee->image->process->command = kept;
		tracee->image->process->name = profile_string(recording->profile, name);
	}
	mark_untraced(tracee, obstacle_reason(obstacle));
}

static void start_counting(struct preload_tracee *tracee, struct channel_reader *reader,
			   const struct client_request *request)
{
	struct profile *profile = recording_of(tracee)->profile;
	const enum allocator allocator =
		allocator_in_use(tracee->pid, code_mappings(reader->code)) ?: ALLOCATOR_OTHER;
	const struct kernel_evidence evidence = kernel_evidence_read(tracee->pid);
	struct image *image = tracee->image;

	image->engine_state = reader;
	image->process->allocator = allocator;
	image->sees_maps = true;
	/* These allocators call mmap directly, and not through a symbol that can be hooked. */
	if (allocator == ALLOCATOR_GLIBC || allocator == ALLOCATOR_TCMALLOC ||
	    allocator == ALLOCATOR_SANITIZER || allocator == ALLOCATOR_OTHER)
		sink_miss_allocator_maps(image);
	if (request->kind == REQUEST_EXECED)
		allocators_publish(profile, code_mappings(reader->code), reader->channel);
	reader->channel->settings = (struct channel_settings){
		.image = tracee->image_number,
		.ring_limit = reader->ring_limit,
		.is_counted = true,
		.has_stacks = profile->has_stacks,
		.ticks_give_order = tracee->shared->ticks_give_order,
		.is_self_contained = allocator == ALLOCATOR_GLIBC ||
				     allocator == ALLOCATOR_JEMALLOC ||
				     allocator == ALLOCATOR_TCMALLOC,
		.has_chunk_headers = allocator == ALLOCATOR_GLIBC,
		.sample_bytes = profile->sample_bytes,
	};
	reader->channel->libc_usage.child_faults = evidence.child_faults;
	tracee->stack_start = evidence.stack_start;
	/* Go never exits through libc, so the audit would suspect every Go program. */
	if (request->kind == REQUEST_EXECED && code_has_go(code_mappings(reader->code)))
		tracee->exec_detector = exec_detector_open(tracee->pid);
}

int preload_tracee_join(struct preload_tracee *tracee, const struct client_request *request,
			const struct image *parent)
{
	struct tracee_shared *shared = tracee->shared;
	struct channel_reader *reader;
	int channel_fd = -1;

	start_image(tracee, request->kind == REQUEST_FORKED ? ORIGIN_FORK : ORIGIN_EXEC, parent);

	struct error *error =
		reader_new(shared->settings, tracee->image, &shared->scale, &channel_fd, &reader);

	if (error) {
		mark_untraced(tracee, error->message);
		error_free(error);
	} else if (request->obstacle != OBSTACLE_NONE) {
		/* The channel tells the library to count nothing, but still to follow children. */
		mark_untraced(tracee, obstacle_reason(request->obstacle));
		reader_free(reader);
	} else {
		start_counting(tracee, reader, request);
	}
	return channel_fd;
}

static void miss_programs(struct preload_tracee *tracee)
{
	if (!tracee->has_missed_programs)
		audit_count_missed(tracee->shared->audit, tracee->image->process->name,
				   NOTICE_STARTED_WITHOUT_LIBC);
	tracee->has_missed_programs = true;
}

static void check_children(struct preload_tracee *tracee, uint64_t child_faults)
{
	struct libc_usage *libc_usage = &reader_of(tracee)->channel->libc_usage;

	/* LeakSanitizer, for one, works in a child of its own after the exit was reported. */
	if (!libc_usage->has_reported_exit)
		libc_usage_check_children(libc_usage, child_faults);
	if (libc_usage->has_reaped_without_libc && tracee->shared->settings->follow_children)
		miss_programs(tracee);
}

/* Also marks the image untraced if the library has found no room for the channel. */
static bool is_counted(struct preload_tracee *tracee)
{
	if (reader_of(tracee) && reader_of(tracee)->channel->is_too_large) {
		g_clear_pointer(&tracee->image->engine_state, reader_free);
		mark_untraced(tracee, obstacle_reason(OBSTACLE_NO_ROOM));
	}
	return reader_of(tracee);
}

void preload_tracee_inspect(struct preload_tracee *tracee)
{
	if (!is_counted(tracee))
		return;

	const struct kernel_evidence now = kernel_evidence_read(tracee->pid);

	check_children(tracee, now.child_faults);
	if (now.stack_start && tracee->stack_start && now.stack_start != tracee->stack_start)
		start_untraced(tracee, NULL, OBSTACLE_UNANNOUNCED);
}

void preload_tracee_before_exec(struct preload_tracee *tracee)
{
	if (!tracee || !is_counted(tracee))
		return;
	tracee->stack_start = 0;
	preload_tracee_inspect(tracee);
	reader_drain(reader_of(tracee));
	reader_before_exit(reader_of(tracee));
}

void preload_tracee_expect(struct preload_tracee *tracee, const char *command, unsigned obstacle)
{
	if (obstacle == OBSTACLE_NONE) {
		end_image(tracee, ENDING_EXEC);
		g_free(tracee->expected_command);
		tracee->expected_command = g_strdup(command);
	} else {
		start_untraced(tracee, command, obstacle);
	}
}

static void give_up_on_join(struct preload_tracee *tracee)
{
	const struct started_command *command = tracee->shared->settings->command;

	if (tracee->expected_command &&
	    (tracee->pid != command->pid || !failed(command_exec_error(command))))
		start_untraced(tracee, tracee->expected_command, OBSTACLE_NOT_LOADED);
}

void preload_tracee_leave(struct preload_tracee *tracee)
{
	preload_tracee_inspect(tracee);
	give_up_on_join(tracee);
}

static void audit_exit(struct preload_tracee *tracee)
{
	check_children(tracee, 0);
	if (reader_of(tracee)->channel->libc_usage.has_reported_exit || tracee->has_missed_programs)
		return;
	if (tracee->exec_detector < 0)
		audit_add_suspect(tracee->shared->audit, tracee->image->process);
	else if (exec_detector_has_fired(tracee->exec_detector))
		miss_programs(tracee);
}

void preload_tracee_finish(struct preload_tracee *tracee)
{
	if (tracee->pid_fd >= 0 && tracee->wait_status == NO_STATUS)
		tracee->wait_status = pidfd_wait_status(tracee->pid_fd, tracee->pid, !geteuid());
	if (is_counted(tracee))
		audit_exit(tracee);
	give_up_on_join(tracee);
	end_image(tracee, ENDING_GONE);
}
