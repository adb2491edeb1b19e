#include "heap/recording.h"

#include <sys/wait.h>

#include "base/clock.h"
#include "heap/growth/process_verdict.h"
#include "profile/notices.h"
#include "target/allocator.h"
#include "target/process.h"

enum {
	MAX_LISTED_THREADS = 4096
};

struct recording *recording_new(bool has_stacks, uint64_t sample_bytes)
{
	struct recording *recording = g_new0(struct recording, 1);

	recording->profile = profile_new();
	recording->profile->has_stacks = has_stacks;
	recording->profile->sample_bytes = sample_bytes;
	recording->objects = object_cache_new();
	recording->stack_budget =
		(struct stack_budget){ .bytes_left = INT64_MAX, .profile = recording->profile };
	recording->stacks = stack_table_new(&recording->stack_budget);
	recording->images = g_ptr_array_new();
	recording_restart_clock(recording);
	return recording;
}

void recording_stop_clock(struct recording *recording)
{
	recording->start_ns = UINT64_MAX;
}

void recording_restart_clock(struct recording *recording)
{
	recording->start_ns = clock_now_ns();
	recording->profile->start_unix_ns = clock_read_ns(CLOCK_REALTIME);
}

static void image_free(struct image *image)
{
	g_array_unref(image->living_threads);
	g_clear_pointer(&image->exiting_threads, g_array_unref);
	wait_table_free(image->waits);
	map_table_free(image->maps);
	region_table_free(image->regions);
	site_table_free(image->sites);
	python_stacks_free(image->python);
	address_space_free(image->space);
	target_root_unref(image->root);
	g_free(image);
}

void recording_free(struct recording *recording)
{
	if (!recording)
		return;
	for (guint i = 0; i < recording->images->len; i++)
		image_free(recording->images->pdata[i]);
	g_ptr_array_unref(recording->images);
	stack_table_free(recording->stacks);
	object_cache_free(recording->objects);
	profile_free(recording->profile);
	g_free(recording);
}

uint64_t recording_now_ns(const struct recording *recording)
{
	const uint64_t now_ns = clock_now_ns();

	return now_ns - MIN(now_ns, recording->start_ns);
}

struct image *recording_start_image(struct recording *recording, pid_t pid, enum origin origin,
				    const struct image *parent)
{
	struct profile *profile = recording->profile;
	struct image *image = g_new0(struct image, 1);
	struct process *process = profile_add_process(profile);
	g_autofree char *command = parent ? NULL : process_command(pid);
	struct process_status status = { .name = "?", .own_pid = pid };

	error_log_debug(process_read_status(pid, &status));
	process->pid = pid;
	process->parent_pid = parent ? parent->process->pid : status.parent;
	process->name = parent ? parent->process->name : profile_string(profile, status.name);
	process->command = parent ? parent->process->command : profile_string(profile, command);
	process->origin = origin;
	process->start_ns = process->end_ns = recording_now_ns(recording);

	image->profile = profile;
	image->process = process;
	error_log_debug(target_root_open(pid, &image->root));
	if (!image->root && parent)
		image->root = target_root_ref(parent->root);
	image->space =
		parent ? address_space_fork(parent->space, pid, status.own_pid)
		       : address_space_new(recording->stacks, image->root, pid, status.own_pid);
	image->sites = site_table_new(process,
				      profile->injected ? WEIGHTS_IN_EVENTS : profile->sample_bytes,
				      &recording->stack_budget);
	if (parent && parent->python)
		image->python = python_stacks_new(recording->stacks,
						  python_stacks_mapping(parent->python), pid);
	image->regions = region_table_new();
	image->maps = parent ? map_table_fork(parent->maps, process)
			     : map_table_new(process, &recording->stack_budget);
	image->waits = wait_table_new();
	image->living_threads = g_array_new(FALSE, FALSE, sizeof(struct thread_totals));
	g_ptr_array_add(recording->images, image);
	return image;
}

bool recording_find_python(struct recording *recording, struct image *image,
			   const struct code_mapping *mapping)
{
	const struct python_interpreter *interpreter =
		mapping->object ? object_traits(mapping->object)->python : NULL;

	if (!interpreter || image->python || !recording->profile->has_stacks)
		return false;
	if (interpreter->version)
		image->python = python_stacks_new(recording->stacks, mapping, image->process->pid);
	else
		notice_add(recording->profile, NOTICE_UNKNOWN_PYTHON, mapping->object->path, 0);
	return image->python;
}

static void mark_gaps(const struct stack_table *stacks, struct process *process)
{
	FOR_EACH(struct site, site, process->sites)
		site->stack_complete &= !stack_table_has_gap(stacks, site->stack);
	FOR_EACH(struct map_site, site, process->map_sites)
		site->stack_complete &= !stack_table_has_gap(stacks, site->stack);
	FOR_EACH(struct wait_site, site, process->lock_waits.sites)
		site->stack_complete &= !stack_table_has_gap(stacks, site->stack);
}

static void export_tables(const struct recording *recording, const struct image *image,
			  struct process *process)
{
	if (process->untraced_reason)
		return;
	for (guint i = 0; i < image->living_threads->len; i++)
		process_add_thread(process,
				   &g_array_index(image->living_threads, struct thread_totals, i));
	address_space_name_jit_code(image->space);
	site_table_export(image->sites, recording->profile->has_stacks ? recording->stacks : NULL,
			  process);
	region_table_export(image->regions, process);
	if (image->sees_maps)
		map_table_export(image->maps, recording->stacks, process);
	if (image->sees_waits)
		wait_table_export(image->waits, process);
	mark_gaps(recording->stacks, process);
	if (recording->profile->stop_reason == STOP_OVERHEAD)
		growth_add_doubt(process, DOUBT_CUT_SHORT);
}

void recording_end_image(struct recording *recording, struct image *image)
{
	export_tables(recording, image, image->process);
	g_ptr_array_remove_fast(recording->images, image);
	image_free(image);
}

void recording_discard_image(struct recording *recording, struct image *image)
{
	struct process *process = image->process;

	recording_end_image(recording, image);
	g_ptr_array_remove(recording->profile->processes, process);
	recording->profile->losses[LOSS_UNTRACED]--;
}

/* A profile cannot free single strings, so those still in use move to a new store. */
static void drop_unused_strings(struct profile *profile)
{
	g_autoptr(GStringChunk) old G_GNUC_UNUSED = profile->strings;

	profile->strings = g_string_chunk_new(getpagesize());
	FOR_EACH(struct notice, notice, profile->notices)
		notice->subject = profile_string(profile, notice->subject);
	for (guint i = 0; i < profile->processes->len; i++) {
		struct process *process = profile->processes->pdata[i];

		process->name = profile_string(profile, process->name);
		process->command = profile_string(profile, process->command);
		process->untraced_reason = profile_string(profile, process->untraced_reason);
	}
}

void recording_forget_ended(struct recording *recording, const struct forgetting *rule)
{
	GPtrArray *processes = recording->profile->processes;
	const guint count = processes->len;
	const uint64_t now_ns = recording_now_ns(recording);
	g_autoptr(GHashTable) open = g_hash_table_new(NULL, NULL);
	guint ended = 0;

	for (guint i = 0; i < recording->images->len; i++)
		g_hash_table_add(open, ((struct image *)recording->images->pdata[i])->process);
	/* The first process stays, since it names the trace. */
	for (guint i = count; i-- > 1;) {
		const struct process *process = processes->pdata[i];

		if (g_hash_table_contains(open, process) ||
		    (now_ns < process->end_ns + rule->age_ns && ++ended <= rule->max_kept))
			continue;
		rule->before_each(process, rule->context);
		recording->stack_budget.bytes_left +=
			(int64_t)process->sites->len * COST_OF_ENDED_SITE;
		g_ptr_array_remove_index(processes, i);
	}
	if (processes->len < count)
		drop_unused_strings(recording->profile);
}

void recording_mark_untraced(struct recording *recording, struct process *process,
			     const char *reason)
{
	if (process->untraced_reason)
		return;
	process->untraced_reason = profile_string(recording->profile, reason);
	process->totals = ZERO_TOTALS;
	recording->profile->losses[LOSS_UNTRACED]++;
}

void process_set_ending(struct process *process, int wait_status)
{
	process->ending = WIFSIGNALED(wait_status) ? ENDING_KILLED : ENDING_EXITED;
	process->end_code =
		WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

static int busiest_first(gconstpointer left, gconstpointer right)
{
	const struct thread_totals *a = left;
	const struct thread_totals *b = right;

	if (!a->tid != !b->tid)
		return a->tid ? -1 : 1;
	return figure_compare(b->allocated_bytes, a->allocated_bytes);
}

static void add_totals(struct thread_totals *sum, const struct thread_totals *thread)
{
	sum->allocations += thread->allocations;
	sum->allocated_bytes += thread->allocated_bytes;
	sum->frees += thread->frees;
	sum->freed_bytes += thread->freed_bytes;
}

void process_add_thread(struct process *process, const struct thread_totals *thread)
{
	GArray *threads = process->threads;
	struct thread_totals others = { .name = "other threads" };

	/* A vfork child comes with the id of its parent. */
	for (guint i = threads->len; i--;) {
		struct thread_totals *known = &g_array_index(threads, struct thread_totals, i);

		if (known->tid == thread->tid) {
			add_totals(known, thread);
			memcpy(known->name, thread->name, sizeof(known->name));
			return;
		}
	}
	g_array_append_val(threads, *thread);
	if (threads->len <= MAX_LISTED_THREADS)
		return;
	g_array_sort(threads, busiest_first);
	for (guint i = MAX_LISTED_THREADS / 2; i < threads->len; i++)
		add_totals(&others, &g_array_index(threads, struct thread_totals, i));
	g_array_set_size(threads, MAX_LISTED_THREADS / 2);
	g_array_append_val(threads, others);
}

struct profile *recording_snapshot(struct recording *recording, struct naming_job **job)
{
	const struct profile *live = recording->profile;
	struct profile *profile = profile_new();
	const struct profile empty = *profile;
	g_autoptr(GHashTable) running = g_hash_table_new(NULL, NULL);

	*profile = *live;
	profile->notices = empty.notices;
	profile->processes = empty.processes;
	profile->stacks = empty.stacks;
	profile->strings = empty.strings;
	FOR_EACH(const struct notice, notice, live->notices)
		notice_add(profile, notice->kind, notice->subject, notice->count);

	for (guint i = 0; i < recording->images->len; i++) {
		struct image *image = recording->images->pdata[i];

		g_hash_table_insert(running, image->process, image);
	}
	for (guint i = 0; i < live->processes->len; i++) {
		const struct image *image = g_hash_table_lookup(running, live->processes->pdata[i]);
		struct process *process = profile_copy_process(profile, live->processes->pdata[i]);

		if (!image)
			continue;
		process->end_ns = profile->duration_ns;
		export_tables(recording, image, process);
	}
	*job = stack_table_export(recording->stacks, profile);
	return profile;
}
