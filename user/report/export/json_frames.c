#include "report/export/json_frames.h"

#include <stdlib.h>

struct json_frames {
	size_t count;
	GString texts[]; /* by the frame's index; malloc's, and NULL until needed */
};

struct json_frames *json_frames_new(const struct view *view)
{
	const size_t count = view->frames->len;
	struct json_frames *frames = g_malloc0(sizeof(*frames) + count * sizeof(*frames->texts));

	frames->count = count;
	return frames;
}

void json_frames_free(struct json_frames *frames)
{
	for (size_t i = 0; frames && i < frames->count; i++)
		free(frames->texts[i].str);
	g_free(frames);
}

static void write_frame(struct json_writer *json, const struct view_frame *frame)
{
	g_autofree char *address = g_strdup_printf("0x%" G_GINT64_MODIFIER "x", frame->address);

	json_begin_object(json, NULL);
	json_text(json, "function", frame->source->function);
	json_text(json, "file", frame->source->file);
	json_figure(json, "line", frame->source->line ?: UNMEASURED);
	json_text(json, "module", frame->module ? frame->module->path : NULL);
	json_text(json, "address", address);
	if (frame->source->language == LANGUAGE_PYTHON)
		json_text(json, "language", "python");
	if (frame->is_inlined)
		json_flag(json, "inlined", true);
	if (frame->module && !frame->source->function)
		json_text(json, "build_id", frame->module->build_id);
	json_end_object(json);
}

static const GString *frame_text(struct json_frames *frames, const struct view_frame *frame)
{
	GString *text = &frames->texts[frame->index];

	if (!text->str) {
		AUTO_FCLOSE FILE *stream = open_memstream(&text->str, &text->len);

		write_frame(&(struct json_writer){ .out = stream }, frame);
	}
	return text;
}

void json_call(struct json_writer *json, struct json_frames *frames, const struct view_call *call)
{
	uint64_t culprit = UNMEASURED;
	uint64_t depth = 0;

	json_begin_array(json, "frames");
	for (const struct view_stack *at = call->stack; at; at = at->caller, depth++) {
		json_raw_string(json, NULL, frame_text(frames, at->frame));
		if (at == call->culprit)
			culprit = depth;
	}
	json_end_array(json);
	json_figure(json, "culprit", culprit);
}
