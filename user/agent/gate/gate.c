/*
 * Decides which of the allocator's calls are sampled, and reports those to heaptap's probe. The
 * gate uses no library, lock, system call or vector register, and never waits for heaptap.
 */
#include <stdbool.h>
#include <stddef.h>

#include "agent/gate/layout.h"
#include "agent/gate/machine.h"
#include "bpf/layout.h"

#define INLINE static inline __attribute__((always_inline))
/* How far below an entry point the allocator's own calls of other entry points can be. */
#define ALLOCATOR_DEPTH_BYTES (32 * 1024)
/* A period with this many samples has cost its threads about 30 ms. */
#define FLOOD_SAMPLES 4096
#define FLOOD_SAMPLES_PER_STEP 512
#define FLOOD_QUOTA 2 /* for a cell's first halving; 1 would also hit rare callers */

/* A decision is 0 to pass a call on. The shift and the cell lie above these bits. */
enum {
	IS_SAMPLED = 1,
	IS_INNER = 2,
	MAY_FREE_SAMPLE = 4,
	SHIFT_POSITION = 8,
	CELL_POSITION = 16,
};

/* Some functions return a size beside the block. */
struct result {
	uint64_t first, second;
};

typedef struct result allocator_function(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
					 uint64_t);

#define ARGUMENTS                                                                         \
	uint64_t first, uint64_t second, uint64_t third, uint64_t fourth, uint64_t fifth, \
		uint64_t sixth

extern volatile struct gate_state gate_state __attribute__((visibility("hidden")));
__attribute__((visibility("hidden"))) void gate_report(uint64_t label, uint64_t address,
						       uint64_t weighted_size,
						       const struct caller_registers *caller);
PRESERVES_REGISTERS uint32_t gate_decide_malloc(ARGUMENTS, CALL_STATE);
PRESERVES_REGISTERS uint32_t gate_decide_free(uint64_t address);
PRESERVES_REGISTERS uint32_t gate_decide_any(ARGUMENTS, CALL_STATE);
bool gate_handle(struct gate_frame *frame, uint32_t decision);

INLINE uint64_t thread_pointer(void)
{
	uint64_t pointer;

	__asm__ volatile(READ_THREAD_POINTER : "=r"(pointer));
	return pointer;
}

INLINE volatile struct gate_thread *thread_at(uint64_t pointer)
{
	return &gate_state.threads[pointer * GOLDEN_RATIO >> (64 - GATE_THREAD_BITS)];
}

INLINE uint32_t bucket_of(uint64_t address)
{
	return address * GOLDEN_RATIO >> (64 - GATE_BUCKET_BITS);
}

INLINE const struct gate_stub *stub_of(uint64_t stub_return)
{
	return (const struct gate_stub *)(stub_return & -sizeof(struct gate_stub));
}

/* Numbered from 1; 0 gives 0. */
INLINE uint64_t argument(const uint64_t *arguments, uint8_t number)
{
	return number ? arguments[number - 1] : 0;
}

INLINE uint64_t requested_size(const uint64_t *arguments, const struct call_shape *shape)
{
	uint64_t size = argument(arguments, shape->size_arg);

	if (shape->count_arg &&
	    __builtin_mul_overflow(size, argument(arguments, shape->count_arg), &size))
		return UINT64_MAX;
	return size;
}

INLINE uint64_t old_block(const uint64_t *arguments, const struct call_shape *shape)
{
	return shape->action == CALL_ALLOCATE_INTO ? 0 : argument(arguments, shape->pointer_arg);
}

/*
 * A cell whose blocks last would fill the buckets in time. So a sample stands for at least a fixed
 * share of the cell's live blocks, and the samples grow only with the logarithm of a leak.
 */
INLINE int32_t adapted_shift(uint32_t cell)
{
	const uint32_t epoch = gate_state.settings.epoch;
	const int32_t shift = (int32_t)(gate_state.certain_epochs[cell] - epoch);
	const int64_t live_blocks = gate_state.live_blocks[cell]; /* below 0 if a free has raced
								     with a new trace's reset */
	const uint64_t least_weight =
		live_blocks < 0 ? 0 : live_blocks >> gate_state.settings.share_bits;
	const int32_t least_shift = 63 - __builtin_clzll(least_weight | 1);

	if (!least_shift || shift >= least_shift)
		return shift;
	gate_state.certain_epochs[cell] = epoch + least_shift;
	return least_shift;
}

/* x86_64/entry.S has a shortcut through this function, and one through the next. */
INLINE uint32_t decide_allocation(uint64_t size, uint64_t caller)
{
	const uint32_t cell =
		(caller + ((uint64_t)size_bin(size) << GATE_BIN_POSITION)) * GOLDEN_RATIO >>
		(64 - GATE_CELL_BITS);
	const uint64_t sample_bytes = gate_state.settings.sample_bytes;
	int32_t shift = sample_bytes ? __builtin_clzll(size | 1) - __builtin_clzll(sample_bytes)
				     : adapted_shift(cell);
	const uint64_t pointer = thread_pointer();
	volatile struct gate_thread *thread = thread_at(pointer);
	const uint64_t random =
		(thread->random + pointer + gate_state.settings.salt) * GOLDEN_RATIO;
	const uint32_t nesting = thread->owner == pointer ? IS_INNER : 0;

	thread->random = random;
	shift = shift < 0 ? 0 : shift > GATE_MAX_SHIFT ? GATE_MAX_SHIFT : shift;
	if (__builtin_expect(random > UINT64_MAX >> shift, true))
		return nesting;
	return nesting | IS_SAMPLED | shift << SHIFT_POSITION | cell << CELL_POSITION;
}

INLINE uint32_t decide_free(uint64_t address)
{
	return gate_state.used_ways[bucket_of(address)] ? MAY_FREE_SAMPLE : 0;
}

/* NOLINTBEGIN(misc-unused-parameters): the stubs pass all registers to each of these */
#pragma GCC diagnostic ignored "-Wunused-parameter"

uint32_t gate_decide_malloc(ARGUMENTS, CALL_STATE)
{
	return decide_allocation(first, caller);
}

uint32_t gate_decide_free(uint64_t address)
{
	return decide_free(address);
}

uint32_t gate_decide_any(ARGUMENTS, CALL_STATE)
{
	const uint64_t arguments[] = { first, second, third, fourth, fifth, sixth };
	const struct call_shape *shape = &stub_of(stub_return)->shape;
	const uint64_t old = old_block(arguments, shape);

	return (old ? decide_free(old) : 0) |
	       (shape->action == CALL_FREE
			? 0
			: decide_allocation(requested_size(arguments, shape), caller));
}
/* NOLINTEND(misc-unused-parameters) */

static uint32_t shift_of(uint32_t decision)
{
	return (uint8_t)(decision >> SHIFT_POSITION);
}

static void add_live_blocks(uint32_t decision, int64_t sign)
{
	__sync_fetch_and_add(&gate_state.live_blocks[decision >> CELL_POSITION],
			     sign * ((int64_t)1 << shift_of(decision)));
	__sync_fetch_and_add(&gate_state.usage.remembered, sign);
}

/* Returns false if the bucket is full. */
static bool remember(uint64_t address, uint32_t decision)
{
	const uint32_t bucket = bucket_of(address);

	for (unsigned way = 0; way < GATE_BUCKET_WAYS; way++) {
		if (__sync_bool_compare_and_swap(&gate_state.buckets[bucket][way], 0, ~address)) {
			__sync_fetch_and_or(&gate_state.used_ways[bucket], 1 << way);
			gate_state.decisions[bucket][way] = decision;
			add_live_blocks(decision, 1);
			return true;
		}
	}
	return false;
}

/* Returns the decision that made the block a sample, or 0 if it is none. */
static uint32_t forget(uint64_t address)
{
	const uint32_t bucket = bucket_of(address);

	for (unsigned way = 0; way < GATE_BUCKET_WAYS; way++) {
		if (gate_state.buckets[bucket][way] == ~address) {
			const uint32_t decision = gate_state.decisions[bucket][way];

			__sync_fetch_and_and(&gate_state.used_ways[bucket], ~(1 << way));
			gate_state.buckets[bucket][way] = 0;
			add_live_blocks(decision, -1);
			return decision | IS_SAMPLED;
		}
	}
	return 0;
}

/* The kernel takes the probe's breakpoint away when heaptap ends, in whatever way. */
static bool is_probed(void)
{
	return *(const volatile uint8_t *)gate_report != GATE_REPORT_OPCODE;
}

/*
 * Races between threads change only the rate: a sample's weight is that of its own draw. In a
 * flood, as when thousands of busy cells start at once, halving each cell in its turn would take
 * too long. So the epoch goes back, which halves every cell that has been halved before.
 */
static void count_in_cell(uint32_t decision)
{
	const uint32_t cell = decision >> CELL_POSITION, period = gate_state.settings.period;
	const uint32_t samples = gate_state.cell_counts[cell].period == period
					 ? gate_state.cell_counts[cell].samples + 1
					 : 1;
	const uint32_t in_period = (uint32_t)gate_state.usage.samples++ - period;
	const bool is_flood = in_period >= FLOOD_SAMPLES;
	const bool is_spent = samples >= gate_state.settings.quota ||
			      (is_flood && !shift_of(decision) && samples >= FLOOD_QUOTA);

	if (gate_state.settings.sample_bytes)
		return;
	gate_state.cell_counts[cell].period = period;
	gate_state.cell_counts[cell].samples = is_spent ? 0 : samples;
	if (is_spent)
		gate_state.certain_epochs[cell] =
			gate_state.settings.epoch + shift_of(decision) + 1;
	if (is_flood && in_period % FLOOD_SAMPLES_PER_STEP == 0)
		gate_state.settings.epoch--;
}

static void report(enum gate_event event, const struct gate_frame *frame, uint64_t address,
		   uint64_t weighted_size)
{
	const struct call_shape *shape = &stub_of(frame->stub_return)->shape;
	union gate_label label = { 0 };
	struct caller_registers caller;

	label.event = event;
	label.allocator = shape->allocator;
	label.function = shape->function;
	caller.pc = frame->caller;
	caller.sp = (uint64_t)(frame + 1);
	for (size_t i = 0; i < sizeof(frame->preserved) / sizeof(*frame->preserved); i++)
		caller.preserved[i] = frame->preserved[i];
	gate_report(label.word, address, weighted_size, &caller);
}

static void report_sample(const struct gate_frame *frame, uint32_t decision, uint64_t block,
			  uint64_t size)
{
	const enum gate_event event = !block			  ? GATE_FAILED
				      : remember(block, decision) ? GATE_ALLOCATED
								  : GATE_SET_FULL;

	report(event, frame, block,
	       (uint64_t)shift_of(decision) << GATE_SIZE_BITS | gate_size(size));
}

/* Leaves the result in the frame, and returns the block, or 0. */
static uint64_t call_allocator(struct gate_frame *frame, uint64_t size)
{
	const struct gate_stub *stub = stub_of(frame->stub_return);
	const uint64_t *in = frame->arguments;
	const uint64_t pointer = argument(in, stub->shape.pointer_arg);
	allocator_function *function =
		(allocator_function *)(stub->quiet_sibling ?: frame->stub_return);
	const struct result result = function(in[0], in[1], in[2], in[3], in[4], in[5]);

	if (stub->quiet_sibling && !result.first)
		return 0;
	frame->FIRST_RESULT = result.first;
	frame->SECOND_RESULT = result.second;
	if (stub->shape.action == CALL_ALLOCATE_INTO)
		return (uint32_t)result.first || !pointer ? 0 : *(const uint64_t *)pointer;
	if (stub->shape.action == CALL_RESIZE)
		return result.first >= size ? pointer : 0;
	return result.first;
}

/*
 * One entry point may call another. When the outer call is not sampled, the inner call cannot know
 * of it and is sampled in its own right. So the inner call's draw always decides for a block that
 * both return, and a sampled outer call only lends its stack. A quiet sibling is taken to call the
 * same entry points as the function that it stands in for, except in mimalloc.
 */
static uint64_t call_watching(struct gate_frame *frame, uint64_t size, uint32_t *decision,
			      bool is_inner)
{
	const uint64_t pointer = thread_pointer();
	volatile struct gate_thread *thread = thread_at(pointer);
	const struct gate_stub *stub = stub_of(frame->stub_return);
	const bool decides_alone =
		stub->quiet_sibling && stub->shape.allocator == ALLOCATOR_MIMALLOC;

	if (!is_inner) {
		thread->owner = pointer;
		thread->owner_frame = (uint64_t)frame;
		thread->thrower = stub->quiet_sibling ? stub->entry : 0;
		thread->sibling = stub->quiet_sibling;
	}
	thread->inner_size = 0;

	const uint64_t block = call_allocator(frame, size);

	if (thread->owner != pointer)
		return block;
	if (!decides_alone && block - thread->inner_block < thread->inner_size)
		*decision = thread->inner_decision;
	if (!is_inner)
		thread->owner = 0;
	return block;
}

static void tell_outer(uint32_t decision, uint64_t block, uint64_t size)
{
	volatile struct gate_thread *thread = thread_at(thread_pointer());

	thread->inner_block = block;
	thread->inner_size = size ?: 1;
	thread->inner_decision = decision;
}

/* A longjmp out of a sampled call leaves its thread as the owner. */
static bool is_below_owner(const struct gate_frame *frame)
{
	volatile struct gate_thread *thread = thread_at(thread_pointer());

	if (thread->owner_frame - (uint64_t)frame - 1 < ALLOCATOR_DEPTH_BYTES)
		return true;
	thread->owner = 0;
	return false;
}

/* A quiet sibling, and the function that it may call in turn, are the sampled call itself. */
static bool stands_in_for_outer(const struct gate_frame *frame)
{
	volatile struct gate_thread *thread = thread_at(thread_pointer());
	const uint64_t entry = stub_of(frame->stub_return)->entry;

	return entry == thread->sibling || entry == thread->thrower;
}

static uint64_t string_bytes(const volatile char *text)
{
	uint64_t bytes = 1;

	while (*text++)
		bytes++;
	return bytes;
}

/* Returns whether the allocator has been called. If not, the stub calls it. */
bool gate_handle(struct gate_frame *frame, uint32_t decision)
{
	const struct call_shape *shape = &stub_of(frame->stub_return)->shape;
	const uint64_t old = old_block(frame->arguments, shape);
	const uint32_t old_decision = decision & MAY_FREE_SAMPLE ? forget(old) : 0;
	const bool frees_sample = old_decision;
	uint64_t size = requested_size(frame->arguments, shape);

	if (decision & IS_SAMPLED)
		count_in_cell(decision);
	if (!is_probed()) {
		/* With no new epochs, every cell's probability now falls towards 0. */
		if (gate_state.settings.sample_bytes)
			gate_state.settings.sample_bytes = 0;
		return false;
	}
	if (frees_sample)
		report(shape->action == CALL_FREE ? GATE_FREED : GATE_RELEASING, frame, old, 0);
	if (shape->action == CALL_FREE)
		return false;

	const bool is_inner = decision & IS_INNER && is_below_owner(frame);

	if (!is_inner && !frees_sample && !(decision & IS_SAMPLED))
		return false;
	if (is_inner && stands_in_for_outer(frame))
		return false;
	if (is_inner && shape->action == CALL_NEW) {
		/* Its quiet sibling may be the caller, so it cannot be called for the block. */
		tell_outer(decision, 0, UINT64_MAX);
		return false;
	}

	const uint64_t block = call_watching(frame, size, &decision, is_inner);
	const bool only_frees = old && !size && shape->action != CALL_EXPAND;

	if (frees_sample) {
		const bool is_kept = !block && !only_frees &&
				     shape->action != CALL_REALLOCATE_OR_FREE &&
				     remember(old, old_decision);

		report(is_kept ? GATE_KEPT : GATE_RELEASED, frame, old, 0);
	}
	if (block && copies_string(shape))
		size = string_bytes((const char *)block);
	if (is_inner)
		tell_outer(decision, block, block ? size : 1);
	else if (decision & IS_SAMPLED && (block || !only_frees))
		report_sample(frame, decision, block, size);
	/* An exception cannot pass the gate's frames, so the stub lets the original throw. */
	return block || shape->action != CALL_NEW;
}
