#include "report/view/label.h"

/* A row is compared with so many above it and below it. */
#define NEAR_ROWS 10
#define GAP " < … < "

static void append_frame(GString *label, const struct view_frame *frame)
{
	g_string_append(label, frame->name);
	if (frame->place)
		g_string_append_printf(label, " %s", frame->place);
}

/* `wanted`, unless it is NULL, is one of the callers, and is shown even if it does not fit. */
static char *label_with(const struct view_call *call, const struct view_stack *wanted,
			size_t columns)
{
	if (!call->culprit)
		return g_strdup("(no stack)");

	GString *label = g_string_new(NULL);
	g_autoptr(GString) ending = g_string_new(NULL);
	bool skipped_code;

	append_frame(label, call->culprit->frame);
	if (call->via && call->via->source->function)
		g_string_append_printf(label, " (via %s)", call->via->name);
	if (wanted)
		append_frame(g_string_append(ending, GAP), wanted->frame);
	for (const struct view_stack *at = call->culprit;
	     (at = view_next_caller(at, &skipped_code));) {
		const size_t length = label->len;

		append_frame(g_string_append(label, skipped_code ? GAP : " < "), at->frame);
		if (at == wanted) {
			g_string_truncate(ending, 0);
		} else if (label->len + ending->len > columns) {
			g_string_append(g_string_truncate(label, length), ending->str);
			break;
		}
	}
	return g_string_free(label, FALSE);
}

char *call_label(const struct view_call *call, size_t columns)
{
	return label_with(call, NULL, columns);
}

/* A caller that reads differently from another stack's, after so many frames that read the same. */
struct fork {
	const struct view_stack *at;
	unsigned depth;
};

/* The two may be of different views, so their texts need not be the same pointers. */
static bool reads_the_same(const struct view_frame *frame, const struct view_frame *other)
{
	return g_str_equal(frame->name, other->name) && !g_strcmp0(frame->place, other->place);
}

static struct fork find_fork(const struct view_stack *at, const struct view_stack *other)
{
	unsigned depth = 0;
	bool skipped_code;

	for (; at && other && reads_the_same(at->frame, other->frame); depth++) {
		at = view_next_caller(at, &skipped_code);
		other = view_next_caller(other, &skipped_code);
	}
	return (struct fork){ at, at ? depth : 0 };
}

char *call_label_in_list(const GArray *calls, guint row, size_t columns)
{
	const struct view_call *call = &g_array_index(calls, struct view_call, 0);
	struct fork deepest = { 0 };

	for (guint i = row - MIN(row, NEAR_ROWS); i < MIN(calls->len, row + NEAR_ROWS + 1); i++) {
		const struct fork fork = find_fork(call[row].culprit, call[i].culprit);

		if (fork.depth > deepest.depth)
			deepest = fork;
	}
	/* The root of a scan's path says more than any step does. */
	for (const struct view_stack *at = call[row].culprit; at && at->frame->is_holder;
	     at = at->caller)
		deepest.at = at->caller ?: deepest.at;
	return label_with(&call[row], deepest.at, columns);
}
