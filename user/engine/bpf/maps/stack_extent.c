#include "engine/bpf/maps/stack_extent.h"

#define EXPECTED_PIECES 8
/* Room for other stacks through the same piece, when one has ended without its outermost frame. */
#define UNCERTAIN_SLACK_BYTES 8192

static void set_extent(const struct programs *programs, const struct slot *slot, uint64_t piece,
		       uint64_t bytes, bool is_guess)
{
	const uint64_t key = piece | (uint64_t)slot->counts->tag << BLOCK_LOW_BITS;
	volatile struct stack_extent *extent =
		&programs->stack_extents[stack_extent_hash(key) & programs->settings.extent_mask];

	if (extent->key == key && !extent->is_guess && extent->bytes >= bytes)
		return;
	extent->bytes = bytes;
	extent->has_holes = false;
	extent->is_guess = is_guess;
	extent->key = key;
}

void stack_extent_expect(const struct programs *programs, const struct slot *slot,
			 uint64_t stack_top)
{
	uint64_t piece = (stack_top - 1) / STACK_PIECE * STACK_PIECE;

	for (int i = 0; i < EXPECTED_PIECES && stack_top; i++, piece -= STACK_PIECE)
		set_extent(programs, slot, piece, stack_top - piece, true);
}

void stack_extent_learn(const struct programs *programs, const struct slot *slot,
			const struct stack_record *record, const struct unwound *unwound)
{
	const uint64_t piece = record->registers.sp / STACK_PIECE * STACK_PIECE;
	uint64_t bytes = unwound->top - MIN(piece, unwound->top);

	/* No copy would get past a huge frame, such as the one that starts a thread of Ruby's. */
	if (unwound->wanted_more && unwound->wanted_top - piece <= MAX_STACK_BYTES)
		bytes = 2 * (record->copy_address + record->copy_bytes - piece) + STACK_PIECE;
	else if (!unwound->stack.complete)
		bytes += UNCERTAIN_SLACK_BYTES;
	set_extent(programs, slot, piece,
		   CLAMP(bytes, record->registers.sp - piece, MAX_STACK_BYTES), false);
}
