/* Stacks in JSON. A frame is written many times, so it is rendered once and kept. */
#pragma once

#include "report/export/json_writer.h"
#include "report/view/view.h"

struct json_frames;

struct json_frames *json_frames_new(const struct view *view);
void json_frames_free(struct json_frames *frames);
DEFINE_AUTO(json_frames, json_frames_free)

/* Writes "frames" and "culprit" into the open object, for a call of that view. */
void json_call(struct json_writer *json, struct json_frames *frames, const struct view_call *call);
