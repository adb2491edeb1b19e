#include "trace/file_release.h"

#include "base/clock.h"

/* A file is closed at the second look that finds it unused, so that a short gap costs nothing. */
#define PERIOD_NS (20 * NS_PER_MS)
/* Under --inject, heaptap itself must take next to no time from a machine that is full. */
#define INJECTED_PERIOD_NS (250 * NS_PER_MS)
/* With very many files the period stretches, to keep looking under a twentieth of a core. */
#define IDLE_PER_LOOKING 20
/* A build runs the same few programs over and over, and they are not to be parsed each time. */
#define MAX_RECENT 32
#define MAX_IDLE_PROBED 16

void file_release_clear(struct file_release *release)
{
	g_queue_clear(&release->recent);
}

static void confirm_uses(const struct recording *recording)
{
	for (guint i = 0; i < recording->images->len; i++) {
		const struct image *image = recording->images->pdata[i];

		file_uses_confirm(address_space_files(image->space), image->process->pid);
	}
}

static void unload(const struct recording *recording, struct object *object)
{
	stack_table_unload(recording->stacks, object);
	elf_file_unload(object->elf);
}

static void close_file(struct file_release *release, const struct recording *recording,
		       struct object *object)
{
	const bool may_return = !object_is_deleted(object) && object_is_intact(object);

	stack_table_let_go(recording->stacks, object);
	object_close(object);
	g_queue_remove(&release->recent, object);
	if (may_return)
		g_queue_push_head(&release->recent, object);
	else
		unload(recording, object);
	if (release->recent.length > MAX_RECENT) {
		struct object *oldest = g_queue_pop_tail(&release->recent);

		if (!oldest->is_held)
			unload(recording, oldest);
	}
}

/* Reopens the file through a mount that is still in use. */
static void change_mount(const struct recording *recording, struct object *object)
{
	const uint64_t old_mount = object->identity.mount;

	for (guint i = 0; i < recording->images->len && object->identity.mount == old_mount; i++) {
		const struct image *image = recording->images->pdata[i];

		file_uses_reopen(address_space_files(image->space), image->process->pid,
				 image->root, object);
	}
	stack_table_let_go(recording->stacks, object);
}

/*
 * Taking probes off stalls the kernel's tracing for a tenth of a second, and a file that has a name
 * on the root mount blocks neither disk space nor umount.
 */
static bool may_keep_probes(const struct object *object)
{
	return object->has_probes && object_is_on_root_mount(object) && !object_is_deleted(object);
}

/* Returns the objects that have been without use for a whole period. */
static GPtrArray *find_unused(const struct recording *recording)
{
	const GPtrArray *held = object_cache_held(recording->objects);
	GPtrArray *unused = g_ptr_array_new();
	unsigned idle_probed = 0;

	for (guint i = 0; i < held->len; i++) {
		struct object *object = held->pdata[i];

		object->was_used = object->use == USE_MAPPED;
		object->use = USE_NONE;
	}
	confirm_uses(recording);
	for (guint i = 0; i < held->len; i++) {
		struct object *object = held->pdata[i];

		if (object->was_used || object->use == USE_MAPPED)
			continue;
		if (!may_keep_probes(object) || ++idle_probed > MAX_IDLE_PROBED)
			g_ptr_array_add(unused, object);
	}
	return unused;
}

void file_release_run(struct file_release *release, struct recording *recording,
		      struct engine *engine)
{
	const uint64_t before_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	g_autoptr(GPtrArray) unused = find_unused(recording);
	const uint64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;

	release->due_ns = recording_now_ns(recording) +
			  MAX(recording->profile->injected ? INJECTED_PERIOD_NS : PERIOD_NS,
			      cost_ns * IDLE_PER_LOOKING);
	if (!unused->len)
		return;
	/* Unread events may hold stacks through these files, or tell of other processes that map
	 * them. */
	engine->operations->catch_up(engine);
	confirm_uses(recording);
	for (guint i = 0; i < unused->len; i++) {
		struct object *object = unused->pdata[i];

		if (object->use == USE_BY_OTHER_MOUNT)
			change_mount(recording, object);
		if (object->use != USE_NONE)
			continue;
		if (object->has_probes)
			engine->operations->remove_probes(engine, object);
		close_file(release, recording, object);
	}
	for (guint i = 0; i < recording->images->len; i++)
		file_uses_prune(
			address_space_files(((struct image *)recording->images->pdata[i])->space));
}
