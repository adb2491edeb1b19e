/* JSON, written to a stream as it is made. */
#pragma once

#include <stdio.h>

#include "profile/figures.h"

/* Start with { .out = stream }. indent_depth levels get lines of their own. */
struct json_writer {
	FILE *out;
	unsigned indent_depth;
	unsigned depth;
	bool has_items;
};

/* A key is NULL inside an array and for the document itself. Keys are written as they are. */
void json_begin_object(struct json_writer *json, const char *key);
void json_end_object(struct json_writer *json);
void json_begin_array(struct json_writer *json, const char *key);
void json_end_array(struct json_writer *json);

/* NULL, UNMEASURED and UNMEASURED_SIGNED are written as null. */
void json_text(struct json_writer *json, const char *key, const char *text);
void json_figure(struct json_writer *json, const char *key, uint64_t figure);
void json_signed(struct json_writer *json, const char *key, int64_t figure);
void json_seconds(struct json_writer *json, const char *key, uint64_t ns);
void json_flag(struct json_writer *json, const char *key, bool value);
/* A value that is JSON already: a short one, or one of any length. */
void json_raw(struct json_writer *json, const char *key, const char *value);
void json_raw_string(struct json_writer *json, const char *key, const GString *value);
/* [ { "from", "count" } ] */
void json_histogram(struct json_writer *json, const char *key, const struct histogram *histogram);
