#include "report/export/json_writer.h"

#include <inttypes.h>

#include "base/clock.h"

static void break_line(const struct json_writer *json)
{
	putc_unlocked('\n', json->out);
	for (unsigned i = 0; i < 2 * json->depth; i++)
		putc_unlocked(' ', json->out);
}

/* For a few bytes, the inlined putc is several times faster than a call of fputs. */
static void put_short(const char *text, FILE *out)
{
	while (*text)
		putc_unlocked(*text++, out);
}

static void begin_item(struct json_writer *json, const char *key)
{
	if (json->has_items)
		putc_unlocked(',', json->out);
	if (json->depth && json->depth <= json->indent_depth)
		break_line(json);
	if (key) {
		putc_unlocked('"', json->out);
		put_short(key, json->out);
		put_short(json->indent_depth ? "\": " : "\":", json->out);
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
	put_short(value, json->out);
}

void json_raw_string(struct json_writer *json, const char *key, const GString *value)
{
	begin_item(json, key);
	fwrite_unlocked(value->str, 1, value->len, json->out);
}

/* JSON allows the controls from DEL on as they are, but a terminal would act on them. */
static void put_escaped(const char *text, FILE *out)
{
	static const char specials[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
	const char *unwritten = text;

	for (; *text; text = g_utf8_next_char(text)) {
		if (g_ascii_isprint(*text) ? *text != '"' && *text != '\\'
					   : !g_unichar_iscntrl(g_utf8_get_char(text)))
			continue;

		const char *special = strchr(specials, *text);

		fwrite_unlocked(unwritten, 1, text - unwritten, out);
		if (special)
			fprintf(out, "\\%c", letters[special - specials]);
		else
			fprintf(out, "\\u%04x", g_utf8_get_char(text));
		unwritten = g_utf8_next_char(text);
	}
	fputs_unlocked(unwritten, out);
}

void json_text(struct json_writer *json, const char *key, const char *text)
{
	g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

	json_raw(json, key, valid ? "\"" : "null");
	if (valid) {
		put_escaped(valid, json->out);
		putc_unlocked('"', json->out);
	}
}

/* Large reports are mostly numbers, and printf would take half of their time. */
static void put_digits(uint64_t number, size_t at_least, FILE *out)
{
	char digits[sizeof("18446744073709551615")];
	size_t count = 0;

	for (; number || count < at_least; number /= 10)
		digits[count++] = (char)('0' + number % 10);
	while (count)
		putc_unlocked(digits[--count], out);
}

void json_figure(struct json_writer *json, const char *key, uint64_t figure)
{
	json_raw(json, key, figure == UNMEASURED ? "null" : "");
	if (figure != UNMEASURED)
		put_digits(figure, 1, json->out);
}

void json_signed(struct json_writer *json, const char *key, int64_t figure)
{
	json_raw(json, key, figure == UNMEASURED_SIGNED ? "null" : figure < 0 ? "-" : "");
	if (figure != UNMEASURED_SIGNED)
		put_digits(ABS(figure), 1, json->out);
}

void json_seconds(struct json_writer *json, const char *key, uint64_t ns)
{
	json_figure(json, key, ns == UNMEASURED ? UNMEASURED : ns / NS_PER_S);
	if (ns != UNMEASURED) {
		putc_unlocked('.', json->out);
		put_digits(ns % NS_PER_S, 9, json->out);
	}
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
