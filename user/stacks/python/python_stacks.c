#include "stacks/python/python_stacks.h"

#include <stdatomic.h>

#include "base/flat_table.h"
#include "base/text.h"
#include "stacks/python/code_table.h"
#include "target/allocator.h"
#include "unwind/step.h"

#define RECENT_MERGES 4096

struct recent_merge {
	uint64_t hash;
	struct stack_ref stack;
};

struct thread_frames {
	uint64_t key;	/* the thread, plus 1 */
	GArray *frames; /* struct python_frame */
	uint64_t hash;	/* of the frames */
};

struct python_stacks {
	struct stack_table *table;
	struct code_mapping mapping;
	const struct python_interpreter *interpreter;
	bool file_is_only_python; /* and not a program that has the interpreter built in */
	struct python_code_table *codes;
	struct flat_table threads; /* struct thread_frames */
	uint64_t salt;
	volatile struct python_process *published;
	struct recent_merge recent[RECENT_MERGES];
};

static uint64_t new_salt(void)
{
	static uint64_t last;

	return ++last;
}

struct python_stacks *python_stacks_new(struct stack_table *table,
					const struct code_mapping *mapping, pid_t pid)
{
	struct python_stacks *python = g_new0(struct python_stacks, 1);
	const char *name = file_name(mapping->object->path);

	python->table = table;
	python->mapping = *mapping;
	python->interpreter = object_traits(mapping->object)->python;
	python->file_is_only_python =
		g_str_has_prefix(name, "python") || g_str_has_prefix(name, "libpython");
	python->codes = python_code_table_new(table, python->interpreter, pid);
	python->salt = new_salt();
	return python;
}

void python_stacks_free(struct python_stacks *python)
{
	if (!python)
		return;
	FLAT_EACH(&python->threads, struct thread_frames, thread)
		g_array_unref(thread->frames);
	flat_clear(&python->threads);
	python_code_table_free(python->codes);
	g_free(python);
}

const struct code_mapping *python_stacks_mapping(const struct python_stacks *python)
{
	return &python->mapping;
}

void python_stacks_publish(struct python_stacks *python, volatile struct python_process *place)
{
	python->published = place;
	place->layout = python->interpreter->layout;
	place->salt = python->salt;
	atomic_thread_fence(memory_order_release);
	place->runtime = python->mapping.bias + python->interpreter->runtime;
}

void python_stacks_describe(struct python_stacks *python, const struct python_code *code,
			    size_t size)
{
	if (python_code_table_add(python->codes, code, size) && python->published)
		python->published->salt = python->salt = new_salt();
}

void python_stacks_set_frames(struct python_stacks *python, uint64_t thread, size_t first,
			      const struct python_frame *frames, size_t count)
{
	struct thread_frames *known =
		FLAT_ENSURE(&python->threads, struct thread_frames, thread + 1);

	if (!known->frames)
		known->frames = g_array_new(FALSE, FALSE, sizeof(struct python_frame));
	if (first > known->frames->len || first + count > PYTHON_MAX_FRAMES)
		return;
	g_array_append_vals(g_array_set_size(known->frames, first), frames, count);
	known->hash = first ? python_mix(known->hash, first) : 0;
	/* The target can still write to the frames that were passed. */
	frames = &g_array_index(known->frames, struct python_frame, first);
	for (size_t i = 0; i < count; i++)
		known->hash = python_mix(python_mix(known->hash, frames[i].key),
					 (uint64_t)frames[i].instruction << 32 |
						 (frames[i].flags & PYTHON_FLAGS));
}

void python_stacks_end_thread(struct python_stacks *python, uint64_t thread)
{
	struct thread_frames *known = FLAT_FIND(&python->threads, struct thread_frames, thread + 1);

	if (!known)
		return;
	g_array_unref(known->frames);
	FLAT_REMOVE(&python->threads, known);
}

/* A merged stack as it grows outwards. */
struct merge {
	struct python_stacks *python;
	const struct python_frame *next;
	const struct python_frame *end;
	bool is_cut; /* the chain does not end with the outermost frame */
	size_t depth;
	uint32_t locations[MAX_STACK_DEPTH];
};

static void add_location(struct merge *merge, uint32_t location)
{
	if (merge->depth < MAX_STACK_DEPTH)
		merge->locations[merge->depth++] = location;
}

/* Adds the frames of one call of the interpreter's loop. */
static void add_python_call(struct merge *merge)
{
	while (merge->next < merge->end) {
		const struct python_frame *frame = merge->next++;
		uint32_t location;

		if (frame->key && python_code_table_locate(merge->python->codes, frame,
							   &location) == PYTHON_FRAME_RUNS)
			add_location(merge, location);
		if (frame->flags & PYTHON_ENDS_CALL)
			return;
	}
}

static void add_python_rest(struct merge *merge)
{
	while (merge->next < merge->end)
		add_python_call(merge);
}

/* How many frames come before the first that is corrupt, or that closes a cycle. */
static size_t count_sound(struct python_stacks *python, const struct python_frame *frames,
			  size_t count)
{
	struct flat_table seen = { 0 };
	size_t sound = 0;

	for (; sound < count; sound++) {
		const struct python_frame *frame = &frames[sound];
		uint32_t location;

		if (frame->flags & PYTHON_BROKEN ||
		    (frame->key && python_code_table_locate(python->codes, frame, &location) ==
					   PYTHON_FRAME_CORRUPT))
			break;
		if (count < PYTHON_MAX_FRAMES)
			continue;
		FLAT_ENSURE(&seen, uint64_t, python_mix(frame->key, frame->flags) | 1);
		if (seen.count == sound)
			break;
	}
	flat_clear(&seen);
	return sound;
}

enum native_role {
	NATIVE_OTHER,
	NATIVE_INTERPRETER,
	NATIVE_LOOP,
};

static enum native_role role_of(const struct python_stacks *python, uint32_t location)
{
	uint64_t address;

	if (stack_table_object_at(python->table, location, &address) != python->mapping.object)
		return NATIVE_OTHER;
	if (python_loop_contains(python->interpreter, address))
		return NATIVE_LOOP;
	return python->file_is_only_python ? NATIVE_INTERPRETER : NATIVE_OTHER;
}

static size_t count_loops(const struct python_stacks *python, stack_id stack)
{
	size_t loops = 0;

	for (struct stack_node node; stack != NO_STACK; stack = node.caller) {
		node = stack_table_node(python->table, stack);
		loops += role_of(python, node.location) == NATIVE_LOOP;
	}
	return loops;
}

/*
 * Of the interpreter's other frames only the innermost stay, which tell what was allocated. The
 * rest pass calls on, by paths that change as Python specializes the code, and would split a site.
 */
static void interleave(struct merge *merge, struct stack_ref native)
{
	size_t loops_left = count_loops(merge->python, native.id);
	bool is_innermost = true;
	struct stack_node node;

	for (stack_id stack = native.id; stack != NO_STACK; stack = node.caller) {
		node = stack_table_node(merge->python->table, stack);

		const enum native_role role = role_of(merge->python, node.location);

		is_innermost &= role == NATIVE_INTERPRETER;
		if (role == NATIVE_OTHER || is_innermost)
			add_location(merge, node.location);
		if (role != NATIVE_LOOP)
			continue;
		add_python_call(merge);
		if (!--loops_left && native.complete)
			add_python_rest(merge);
		if (merge->is_cut && merge->next == merge->end)
			return;
	}
	add_python_rest(merge);
}

static G_GNUC_NO_INLINE struct stack_ref merge_anew(struct python_stacks *python,
						    struct stack_ref native,
						    const struct python_frame *frames, size_t count)
{
	const size_t sound = count_sound(python, frames, count);
	struct merge merge;

	merge.python = python;
	merge.next = frames;
	merge.end = frames + sound;
	merge.is_cut = sound < count || count == PYTHON_MAX_FRAMES;
	merge.depth = 0;
	if (!sound)
		return stack_ref_of(native.id, false);
	interleave(&merge, native);
	return stack_ref_of(stack_table_intern(python->table, merge.locations, merge.depth),
			    native.complete && !merge.is_cut && merge.depth < MAX_STACK_DEPTH);
}

struct stack_ref python_stacks_merge(struct python_stacks *python, uint64_t thread,
				     struct stack_ref native)
{
	const struct thread_frames *known =
		FLAT_FIND(&python->threads, struct thread_frames, thread + 1);

	if (native.id == NO_STACK || !known || !known->frames->len)
		return native;

	const struct python_frame *frames = (const struct python_frame *)known->frames->data;
	const size_t count = known->frames->len;
	const uint64_t hash =
		python_mix(known->hash + count, (uint64_t)native.id << 32 | native.complete << 16);
	struct recent_merge *recent = &python->recent[hash % RECENT_MERGES];

	if (recent->hash != hash)
		*recent = (struct recent_merge){ hash, merge_anew(python, native, frames, count) };
	return recent->stack;
}
