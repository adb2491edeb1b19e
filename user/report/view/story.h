/* Which frame of a stack a finding names: the one at which a reader would start to look. */
#pragma once

#include "report/view/view.h"

/* How much a frame says about whose memory a block is. A later one says more. */
enum frame_worth {
	WORTH_NOTHING, /* a wrapper, or code that is in every stack, such as main */
	WORTH_ADDRESS, /* it has no name */
	WORTH_HELPER,  /* private or recursive, or an allocator by its name */
	WORTH_RUNTIME, /* of an interpreter or a virtual machine */
	WORTH_LIBRARY,
	WORTH_OWN,
};

struct storyteller;

/* What a finding ranks sites by. A site of weight 0 is no part of the finding. */
typedef uint64_t site_weigher(const struct site *site);

struct storyteller *storyteller_new(const struct view_process *shown, site_weigher *weigh);
void storyteller_free(struct storyteller *teller);
DEFINE_AUTO(storyteller, storyteller_free)

enum frame_worth story_worth(const struct storyteller *teller, const struct view_stack *at);
/* Whether the frame mostly serves blocks that are no part of the finding, and are freed. */
bool story_frame_is_shared(const struct storyteller *teller, const struct view_frame *frame);
/* The frame to name: the culprit or one of its callers. NULL only if there is no stack. */
const struct view_stack *story_of(const struct storyteller *teller, const struct view_call *call);
/* The same, from this stack alone. */
const struct view_stack *story_of_call(const struct view_call *call);
