#include "report/view/python_culprit.h"

#include <fnmatch.h>

#include "base/text.h"

enum python_origin python_origin_of(const char *file)
{
	if (!file || g_str_has_prefix(file, "<frozen "))
		return PYTHON_STANDARD;
	if (file[0] == '<')
		return PYTHON_WITHOUT_FILE;
	if (strstr(file, "/site-packages/") || strstr(file, "/dist-packages/"))
		return PYTHON_PACKAGE;
	if (!fnmatch("*/lib/python3.[0-9]*/*", file, 0) ||
	    !fnmatch("*/lib64/python3.[0-9]*/*", file, 0))
		return PYTHON_STANDARD;
	return PYTHON_OWN;
}

static const struct view_stack *outermost_python(const struct view_stack *at)
{
	const struct view_stack *outermost = NULL;

	for (; at; at = at->caller)
		if (at->frame->python_origin != NOT_PYTHON)
			outermost = at;
	return outermost;
}

static enum python_origin origin_in_stack(const struct view_stack *at,
					  const struct view_stack *outermost)
{
	const struct view_frame *frame = at->frame;

	/* A program that was typed or given with -c, unlike the methods that dataclasses makes. */
	if (frame->python_origin == PYTHON_WITHOUT_FILE &&
	    !g_strcmp0(frame->source->file, outermost->frame->source->file))
		return PYTHON_OWN;
	/* The one line that starts an installed program is in all of its stacks. */
	if (frame->python_origin == PYTHON_OWN && at == outermost &&
	    strstr(frame->source->file, "/bin/") && !g_str_has_suffix(frame->source->file, ".py"))
		return PYTHON_WITHOUT_FILE;
	return frame->python_origin;
}

static bool is_in_interpreter(const struct view_frame *frame)
{
	return frame->module &&
	       !fnmatch("?(lib)python*", file_name(frame->module->path), FNM_EXTMATCH);
}

/* The interpreter's outer frames only pass the call on, so its innermost says the most. */
static const struct view_frame *find_via(const struct view_call *call)
{
	const struct view_frame *via = NULL;

	for (const struct view_stack *at = call->stack; at && at != call->culprit; at = at->caller)
		if (at->frame->source->function &&
		    (!via || via->is_wrapper || !is_in_interpreter(at->frame)))
			via = at->frame;
	return via;
}

void python_blame(struct view_call *call)
{
	const struct view_stack *outermost = outermost_python(call->stack);
	enum python_origin best = NOT_PYTHON;

	for (const struct view_stack *at = call->stack; outermost && at && best < PYTHON_OWN;
	     at = at->caller) {
		const enum python_origin origin = origin_in_stack(at, outermost);

		if (origin > best) {
			best = origin;
			call->culprit = at;
		}
	}
	if (outermost)
		call->via = find_via(call);
}
