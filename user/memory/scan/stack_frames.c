#include "memory/scan/stack_frames.h"

#include "memory/block_set.h"
#include "unwind/step.h"

#define MAX_STACK_BYTES (8 * MIB)

/* Where the preserved registers of struct registers are among a sample's words. */
#ifdef __aarch64__
static const uint8_t preserved_words[] = { 29, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28 };
#else
static const uint8_t preserved_words[] = { 4, 5, 3, 2, 1, 0 };
#endif

struct stack_frame {
	uint64_t code;
	struct address_range range;
	struct unwind_rule rule;
};

struct frame_reader {
	const struct scan_modules *modules;
	GArray *frames;
};

static struct stack_frame *frame_at(const GArray *frames, guint index)
{
	return &g_array_index(frames, struct stack_frame, index);
}

static const struct unwind_rule *add_frame(struct stack_walk *walk, void *context)
{
	const struct frame_reader *reader = context;
	const struct cursor *cursor = &walk->cursor;
	struct scan_module *module = scan_module_at(reader->modules, cursor->address);
	const struct stack_frame frame = { cursor->address,
					   { cursor->sp, cursor->sp },
					   module ? scan_module_rule(module, cursor->address)
						  : NO_RULE };

	if (walk->depth)
		frame_at(reader->frames, walk->depth - 1)->range.end = cursor->sp;
	return &frame_at(g_array_append_val(reader->frames, frame), walk->depth)->rule;
}

GArray *stack_frames_read(const struct scan_modules *modules, struct process_memory *memory,
			  const struct thread_sample *thread, uint64_t stack_end)
{
	struct frame_reader reader = { modules,
				       g_array_new(false, false, sizeof(struct stack_frame)) };
	struct registers registers = { .pc = thread->pc, .sp = thread->sp };
	const uint64_t size = stack_end - thread->sp;

	if (!thread->sp || size > MAX_STACK_BYTES)
		return reader.frames;
	for (size_t i = 0; thread->has_registers && i < PRESERVED_REGISTERS; i++)
		registers.preserved[i] = thread->words[preserved_words[i]];

	g_autofree uint8_t *bytes = g_malloc(size);
	struct stack_walk walk = { .cursor = cursor_start(&registers, TRACK_ALL),
				   .stack = { thread->sp, size, bytes } };

	if (!process_memory_read(memory, thread->sp, bytes, size) ||
	    stack_walk_run(&walk, add_frame, &reader) != STEP_OUTERMOST)
		g_array_set_size(reader.frames, 0);
	return reader.frames;
}

/* The preserved register that the frame has saved in a word, or -1. */
static int saved_register(const struct stack_frame *frame, uint64_t word_address)
{
	for (int i = 0; i < PRESERVED_REGISTERS; i++)
		if (frame->rule.slots[i] && !(frame->rule.slots_from_base >> i & 1) &&
		    frame->range.end + WORD_BYTES * frame->rule.slots[i] == word_address)
			return i;
	return -1;
}

static int locate_frame(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct address_range *range = &((const struct stack_frame *)element)->range;

	return address < range->start ? -1 : address >= range->end;
}

uint64_t stack_frames_owner(const GArray *frames, uint64_t word_address)
{
	const struct stack_frame *frame =
		frames->len ? bsearch(&word_address, frames->data, frames->len, sizeof(*frame),
				      locate_frame)
			    : NULL;
	const int saved = frame ? saved_register(frame, word_address) : -1;

	if (saved < 0)
		return frame ? frame->code : 0;
	/* A saved register holds the value of the nearest caller that has made use of it. */
	while (++frame < frame_at(frames, frames->len))
		if (frame->rule.slots[saved])
			return frame->code;
	return 0;
}
