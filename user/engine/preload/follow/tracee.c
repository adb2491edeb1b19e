#include "engine/preload/follow/tracee.h"

#include "engine/preload/channel/allocators.h"
#include "engine/preload/exec_audit/kernel_evidence.h"
#include "engine/preload/follow/obstacles.h"
#include "target/process.h"

static struct recording *recording_of(const struct member *member)
{
	return member->household->settings->recording;
}

static struct reader *reader_of(const struct member *member)
{
	return member->image ? member->image->engine_state : NULL;
}

struct member *member_new(struct household *household, pid_t pid, bool may_be_alive)
{
	struct member *member = g_new(struct member, 1);
	struct process_status status;

	*member = (struct member){ .household = household,
				   .pid = pid,
				   .pid_fd = may_be_alive ? SYSCALL(pidfd_open, pid) : -1,
				   .wait_status = NO_STATUS,
				   .tripwire = -1 };
	roll_enter(household->roll, pid);
	/* A parent in its own namespace knows it by another number. */
	if (may_be_alive && !failed(process_read_status(pid, &status)) && status.own_pid != pid)
		roll_enter(household->roll, status.own_pid);
	return member;
}

void member_free(struct member *member)
{
	if (reader_of(member))
		reader_free(reader_of(member));
	close_fd(&member->pid_fd);
	close_fd(&member->tripwire);
	g_free(member->expected_command);
	g_free(member);
}

static void end_image(struct member *member, enum ending ending)
{
	const struct engine_settings *settings = member->household->settings;
	struct image *image = g_steal_pointer(&member->image);

	if (!image)
		return;
	image->process->ending = ending;
	if (ending == ENDING_GONE && member->wait_status != NO_STATUS)
		process_set_ending(image->process, member->wait_status);
	else if (ending == ENDING_GONE)
		roll_await_ending(member->household->roll, image->process);
	g_clear_pointer(&image->engine_state, reader_finish);
	close_fd(&member->tripwire);
	image->process->end_ns = recording_now_ns(settings->recording);
	settings->after_exit(image, settings->context);
	recording_end_image(settings->recording, image);
}

static void start_image(struct member *member, enum origin origin, const struct image *parent)
{
	end_image(member, ENDING_EXEC);
	g_clear_pointer(&member->expected_command, g_free);
	member->image = recording_start_image(recording_of(member), member->pid, origin, parent);
	member->image_number = ++member->household->image_count;
	member->has_missed_programs = false;
}

static void start_untraced(struct member *member, const char *command, unsigned obstacle)
{
	struct recording *recording = recording_of(member);
	const char *kept = profile_string(recording->profile, command);

	start_image(member, ORIGIN_EXEC, NULL);
	/* The process may be gone, and /proc with it. */
	if (kept && *kept) {
		g_autofree char *path = g_strndup(kept, strcspn(kept, " "));
		g_autofree char *name = g_path_get_basename(path);

		member->image->process->command = kept;
		member->image->process->name = profile_string(recording->profile, name);
	}
	recording_mark_untraced(recording, member->image->process, obstacle_reason(obstacle));
}

static bool is_go(const struct code *code)
{
	Elf64_Shdr section;

	FOR_EACH(const struct code_mapping, mapping, code_mappings(code))
		if (mapping->object && mapping->object->elf &&
		    elf_file_section(mapping->object->elf, ".go.buildinfo", &section))
			return true;
	return false;
}

static void start_counting(struct member *member, struct reader *reader,
			   const struct request *hello)
{
	struct profile *profile = recording_of(member)->profile;
	const enum allocator allocator =
		exported_allocator(code_mapping_at(reader->code, hello->malloc_address));
	const struct footprints footprints = footprints_of(member->pid);
	struct image *image = member->image;

	image->engine_state = reader;
	image->process->allocator = allocator;
	image->sees_maps = true;
	/* These call the kernel themselves, and not through a symbol. */
	if (allocator == ALLOCATOR_GLIBC || allocator == ALLOCATOR_TCMALLOC ||
	    allocator == ALLOCATOR_SANITIZER || allocator == ALLOCATOR_OTHER)
		map_table_miss_allocator_calls(image->maps);
	if (hello->kind == REQUEST_EXECED)
		allocators_publish(profile, code_mappings(reader->code), reader->channel);
	reader->channel->settings = (struct channel_settings){
		.image = member->image_number,
		.ring_limit = reader->ring_limit,
		.is_counted = true,
		.has_stacks = profile->has_stacks,
		.ticks_give_order = member->household->ticks_give_order,
		.is_self_contained = allocator == ALLOCATOR_GLIBC ||
				     allocator == ALLOCATOR_JEMALLOC ||
				     allocator == ALLOCATOR_TCMALLOC,
		.sample_bytes = profile->sample_bytes,
	};
	reader->channel->conduct.child_faults = footprints.child_faults;
	member->stack_start = footprints.stack_start;
	/* Go never says farewell, and would always be in doubt. */
	if (hello->kind == REQUEST_EXECED && is_go(reader->code))
		member->tripwire = tripwire_open(member->pid);
}

int member_welcome(struct member *member, const struct request *hello, const struct image *parent)
{
	struct household *household = member->household;
	struct reader *reader;
	int channel_fd = -1;

	start_image(member, hello->kind == REQUEST_FORKED ? ORIGIN_FORK : ORIGIN_EXEC, parent);

	struct error *error = reader_new(household->settings, member->image, &household->scale,
					 &channel_fd, &reader);

	if (error) {
		recording_mark_untraced(recording_of(member), member->image->process,
					error->message);
		error_free(error);
	} else if (hello->obstacle != OBSTACLE_NONE) {
		/* Its channel says that nothing is counted, and its children are still followed. */
		recording_mark_untraced(recording_of(member), member->image->process,
					obstacle_reason(hello->obstacle));
		reader_free(reader);
	} else {
		start_counting(member, reader, hello);
	}
	return channel_fd;
}

static void miss_programs(struct member *member)
{
	if (!member->has_missed_programs)
		roll_miss(member->household->roll, member->image->process->name,
			  "started programs");
	member->has_missed_programs = true;
}

static void check_children(struct member *member, uint64_t child_faults)
{
	struct conduct *conduct = &reader_of(member)->channel->conduct;

	/* LeakSanitizer, for one, works in a child of its own after the farewell. */
	if (!conduct->has_said_farewell)
		conduct_check_children(conduct, child_faults);
	if (conduct->has_reaped_without_libc && member->household->settings->follow_children)
		miss_programs(member);
}

/* Whether its library is at work. */
static bool is_heard(struct member *member)
{
	if (reader_of(member) && reader_of(member)->channel->is_too_large) {
		g_clear_pointer(&member->image->engine_state, reader_free);
		recording_mark_untraced(recording_of(member), member->image->process,
					obstacle_reason(OBSTACLE_NO_ROOM));
	}
	return reader_of(member);
}

void member_inspect(struct member *member)
{
	if (!is_heard(member))
		return;

	const struct footprints now = footprints_of(member->pid);

	check_children(member, now.child_faults);
	if (now.stack_start && member->stack_start && now.stack_start != member->stack_start)
		start_untraced(member, NULL, OBSTACLE_UNANNOUNCED);
}

void member_before_exec(struct member *member)
{
	if (!is_heard(member))
		return;
	member->stack_start = 0;
	member_inspect(member);
	reader_drain(reader_of(member));
	reader_before_exit(reader_of(member));
}

void member_expect(struct member *member, const char *command, unsigned obstacle)
{
	if (obstacle == OBSTACLE_NONE) {
		end_image(member, ENDING_EXEC);
		g_free(member->expected_command);
		member->expected_command = g_strdup(command);
	} else {
		start_untraced(member, command, obstacle);
	}
}

static void give_up_on_hello(struct member *member)
{
	const struct started_command *command = member->household->settings->command;

	if (member->expected_command &&
	    (member->pid != command->pid || !failed(command_exec_error(command))))
		start_untraced(member, member->expected_command, OBSTACLE_NOT_LOADED);
}

void member_leave(struct member *member)
{
	member_inspect(member);
	give_up_on_hello(member);
}

static void check_farewell(struct member *member)
{
	check_children(member, 0);
	if (reader_of(member)->channel->conduct.has_said_farewell || member->has_missed_programs)
		return;
	if (member->tripwire < 0)
		roll_doubt(member->household->roll, member->image->process);
	else if (tripwire_is_tripped(member->tripwire))
		miss_programs(member);
}

void member_bury(struct member *member)
{
	if (member->pid_fd >= 0 && member->wait_status == NO_STATUS)
		member->wait_status = wait_status_of(member->pid, member->pid_fd);
	if (is_heard(member))
		check_farewell(member);
	give_up_on_hello(member);
	end_image(member, ENDING_GONE);
}
