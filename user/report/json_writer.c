#include "report/json_writer.h"

#include <inttypes.h>
#include <json_object.h>

#include "base/clock.h"

static void break_line(const struct json_writer *json)
{
	fprintf(json->out, "\n%*s", 2 * (int)json->depth, "");
}

static void begin_item(struct json_writer *json, const char *key)
{
	if (json->has_items)
		putc_unlocked(',', json->out);
	if (json->depth && json->depth <= json->indent_depth)
		break_line(json);
	if (key) {
		putc_unlocked('"', json->out);
		fputs_unlocked(key, json->out);
		fputs_unlocked(json->indent_depth ? "\": " : "\":", json->out);
	}
	json->has_items = true;
}

static void begin(struct json_writer *json, const char *key, char bracket)
{
	begin_item(json, key);
	putc_unlocked(bracket, json->out);
	json->depth++;
	json->has_items = false;
}

static void end(struct json_writer *json, char bracket)
{
	if (json->depth-- <= json->indent_depth && json->has_items)
		break_line(json);
	putc_unlocked(bracket, json->out);
	json->has_items = true;
	if (!json->depth && json->indent_depth)
		putc_unlocked('\n', json->out);
}

void json_begin_object(struct json_writer *json, const char *key)
{
	begin(json, key, '{');
}

void json_end_object(struct json_writer *json)
{
	end(json, '}');
}

void json_begin_array(struct json_writer *json, const char *key)
{
	begin(json, key, '[');
}

void json_end_array(struct json_writer *json)
{
	end(json, ']');
}

void json_raw(struct json_writer *json, const char *key, const char *value)
{
	begin_item(json, key);
	fputs_unlocked(value, json->out);
}

/* JSON allows the controls from DEL on as they are, but a terminal would act on them. */
static void put_without_controls(const char *text, FILE *out)
{
	for (; *text; text = g_utf8_next_char(text)) {
		const gunichar character = g_utf8_get_char(text);

		if (g_unichar_iscntrl(character))
			fprintf(out, "\\u%04x", character);
		else
			fwrite_unlocked(text, 1, g_utf8_next_char(text) - text, out);
	}
}

void json_text(struct json_writer *json, const char *key, const char *text)
{
	g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
	struct json_object *string = valid ? json_object_new_string(valid) : NULL;

	begin_item(json, key);
	put_without_controls(json_object_to_json_string_ext(string, JSON_C_TO_STRING_NOSLASHESCAPE),
			     json->out);
	json_object_put(string);
}

void json_figure(struct json_writer *json, const char *key, uint64_t figure)
{
	/* Large reports are mostly numbers, and printf would take half of their time. */
	char digits[sizeof("18446744073709551615")] = "";
	char *first = digits + sizeof(digits) - 1;

	for (uint64_t rest = figure; rest || !*first; rest /= 10)
		*--first = '0' + rest % 10;
	json_raw(json, key, figure == UNMEASURED ? "null" : first);
}

void json_signed(struct json_writer *json, const char *key, int64_t figure)
{
	json_raw(json, key, figure == UNMEASURED_SIGNED ? "null" : "");
	if (figure != UNMEASURED_SIGNED)
		fprintf(json->out, "%" PRId64, figure);
}

void json_seconds(struct json_writer *json, const char *key, uint64_t ns)
{
	json_raw(json, key, ns == UNMEASURED ? "null" : "");
	if (ns != UNMEASURED)
		fprintf(json->out, "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S, ns % NS_PER_S);
}

void json_flag(struct json_writer *json, const char *key, bool value)
{
	json_raw(json, key, value ? "true" : "false");
}

void json_histogram(struct json_writer *json, const char *key, const struct histogram *histogram)
{
	json_begin_array(json, key);
	for (uint32_t i = 0; i < histogram->length; i++) {
		json_begin_object(json, NULL);
		json_figure(json, "from", bin_floor(histogram->bins[i].bin));
		json_figure(json, "count", histogram->bins[i].count);
		json_end_object(json);
	}
	json_end_array(json);
}
