#include "eventlog/decode.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "eventlog/dalvik.h"
#include "eventlog/payload.h"

#define MAX_LIST_DEPTH 8
#define MAX_FIELDS 11

struct payload_cursor {
	const uint8_t *next;
	size_t left;
};

struct known_event {
	enum event_tag tag;
	const char *name;
	const char *fields[MAX_FIELDS + 1];
};

static const struct known_event known_events[] = {
	{ TAG_HEAP,
	  "heaptap_heap",
	  { "pid", "process", "interval", "allocs", "alloc_bytes", "frees", "freed_bytes", "live",
	    "live_bytes", "heap_rss", "lost" } },
	{ TAG_MADVISE, "heaptap_madvise", { "pid", "calls", "bytes" } },
	{ TAG_LOCK_WAIT,
	  "heaptap_lock_wait",
	  { "pid", "tid", "thread", "call", "time_us", "size", "caller", "sample_percent" } },
	{ TAG_DALVIK_MADVISE, "dvm_gc_madvise_info", { "total", "zygote" } },
	/* As Android 2.2 wrote it, then later Dalvik, then ART. */
	{ TAG_DALVIK_LOCK,
	  "dvm_lock_sample",
	  { "process", "main", "thread", "time_ms", "file", "line", "sample_percent" } },
	{ TAG_DALVIK_LOCK,
	  "dvm_lock_sample",
	  { "process", "main", "thread", "time_ms", "file", "line", "owner_file", "owner_line",
	    "sample_percent" } },
	{ TAG_DALVIK_LOCK,
	  "dvm_lock_sample",
	  { "process", "main", "thread", "time_ms", "file", "line", "method", "owner_file",
	    "owner_line", "owner_method", "sample_percent" } },
};

static const uint8_t *take(struct payload_cursor *cursor, size_t size)
{
	if (size > cursor->left)
		return NULL;
	cursor->left -= size;
	cursor->next += size;
	return cursor->next - size;
}

static bool take_number(struct payload_cursor *cursor, size_t size, uint64_t *value)
{
	const uint8_t *bytes = take(cursor, size);
	uint64_t little = 0;

	if (!bytes)
		return false;
	memcpy(&little, bytes, size);
	*value = le64toh(little);
	return true;
}

/* Takes a type and the number that follows it: a value, a string's size or a list's count. */
static bool take_head(struct payload_cursor *cursor, enum value_type *type, uint64_t *number)
{
	static const size_t sizes[] = { [VALUE_INT] = 4,
					[VALUE_LONG] = 8,
					[VALUE_STRING] = 4,
					[VALUE_LIST] = 1,
					[VALUE_FLOAT] = 4 };
	const uint8_t *byte = take(cursor, 1);

	if (!byte || *byte >= G_N_ELEMENTS(sizes))
		return false;
	*type = *byte;
	return take_number(cursor, sizes[*type], number);
}

static bool take_typed(struct payload_cursor *cursor, enum value_type wanted, uint64_t *number)
{
	enum value_type type;

	return take_head(cursor, &type, number) && type == wanted;
}

static void append_string(GString *text, const char *string, size_t size)
{
	while (size) {
		g_autofree char *part = g_strndup(string, size);
		g_autofree char *printable = text_printable(part);
		const size_t taken = strlen(part) ?: 1;

		g_string_append(text, *part ? printable : "\\x00");
		string += taken;
		size -= taken;
	}
}

static bool append_value(struct payload_cursor *cursor, int depth, GString *text);

static bool append_list(struct payload_cursor *cursor, uint64_t count, int depth, GString *text)
{
	g_string_append_c(text, '[');
	for (uint64_t i = 0; i < count; i++) {
		if (i)
			g_string_append_c(text, ',');
		if (!append_value(cursor, depth, text))
			return false;
	}
	g_string_append_c(text, ']');
	return true;
}

static bool append_value(struct payload_cursor *cursor, int depth, GString *text)
{
	enum value_type type;
	uint64_t number;

	if (!take_head(cursor, &type, &number))
		return false;

	const union {
		uint32_t bits;
		float value;
	} real = { .bits = number };
	const size_t string_size = MIN(number, cursor->left);

	switch (type) {
	case VALUE_INT:
		g_string_append_printf(text, "%" PRId32, (int32_t)number);
		break;
	case VALUE_LONG:
		g_string_append_printf(text, "%" PRId64, (int64_t)number);
		break;
	case VALUE_FLOAT:
		g_string_append_printf(text, "%f", real.value);
		break;
	case VALUE_STRING:
		append_string(text, (const char *)take(cursor, string_size), string_size);
		return string_size == number;
	case VALUE_LIST:
		return depth < MAX_LIST_DEPTH && append_list(cursor, number, depth + 1, text);
	}
	return true;
}

static bool append_gc_info(struct payload_cursor *cursor, GString *text)
{
	uint64_t words[GC_WORDS];

	for (int i = 0; i < GC_WORDS; i++)
		if (!take_typed(cursor, VALUE_LONG, &words[i]))
			return false;

	const struct gc_info info = gc_info_unpack(words);

	g_string_append(text, "dvm_gc_info process=");
	append_string(text, info.name, strlen(info.name));
	for (int i = 0; i < GC_FIGURE_COUNT; i++)
		g_string_append_printf(text, " %s=%" PRIu64, gc_figure_name(i), info.figures[i]);
	return true;
}

static bool append_fields(struct payload_cursor *cursor, const struct known_event *event,
			  GString *text)
{
	g_string_append(text, event->name);
	for (const char *const *field = event->fields; *field; field++) {
		g_string_append_printf(text, " %s=", *field);
		if (!append_value(cursor, 1, text))
			return false;
	}
	return true;
}

static bool append_known(struct payload_cursor *cursor, uint64_t tag, GString *text)
{
	uint64_t count;

	if (!take_typed(cursor, VALUE_LIST, &count))
		return false;
	if (tag == TAG_DALVIK_GC)
		return count == GC_WORDS && append_gc_info(cursor, text);
	for (size_t i = 0; i < G_N_ELEMENTS(known_events); i++) {
		const struct known_event *event = &known_events[i];

		if (event->tag == tag && g_strv_length((char **)event->fields) == count)
			return append_fields(cursor, event, text);
	}
	return false;
}

/* Some writers end a payload with a newline. */
static bool is_used_up(struct payload_cursor cursor)
{
	return cursor.left == 0 || (cursor.left == 1 && *cursor.next == '\n');
}

bool payload_describe(const uint8_t *bytes, size_t size, bool raw, GString *text)
{
	struct payload_cursor cursor = { bytes, size };
	const size_t start = text->len;
	uint64_t tag;

	if (!take_number(&cursor, sizeof(uint32_t), &tag))
		return false;

	struct payload_cursor attempt = cursor;

	if (!raw && append_known(&attempt, tag, text))
		return is_used_up(attempt);
	g_string_truncate(text, start);
	g_string_append_printf(text, "[%" PRIu64 "] ", tag);
	return is_used_up(cursor) || (append_value(&cursor, 0, text) && is_used_up(cursor));
}
