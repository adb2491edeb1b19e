#include "eventlog/payload.h"

#include <endian.h>
#include <string.h>

#include "base/text.h"

static void append(struct payload *payload, const void *bytes, size_t size)
{
	g_assert(size <= sizeof(payload->bytes) - payload->size);
	memcpy(payload->bytes + payload->size, bytes, size);
	payload->size += size;
}

static void append_number(struct payload *payload, uint64_t value, size_t size)
{
	const uint64_t little = htole64(value);

	append(payload, &little, size);
}

static void append_typed(struct payload *payload, enum value_type type, uint64_t value, size_t size)
{
	append_number(payload, type, 1);
	append_number(payload, value, size);
}

void payload_start(struct payload *payload, uint32_t tag)
{
	payload->size = 0;
	append_number(payload, tag, sizeof(tag));
}

void payload_add_list(struct payload *payload, uint8_t count)
{
	append_typed(payload, VALUE_LIST, count, sizeof(count));
}

void payload_add_int(struct payload *payload, int32_t value)
{
	append_typed(payload, VALUE_INT, (uint64_t)value, sizeof(value));
}

void payload_add_long(struct payload *payload, int64_t value)
{
	append_typed(payload, VALUE_LONG, (uint64_t)value, sizeof(value));
}

void payload_add_string(struct payload *payload, const char *text)
{
	g_autofree char *printable = text_printable(text);
	const char *end;

	g_utf8_validate_len(printable, strnlen(printable, MAX_PAYLOAD_STRING_BYTES), &end);
	append_typed(payload, VALUE_STRING, end - printable, sizeof(uint32_t));
	append(payload, printable, end - printable);
}
