#include "cli/addresses.h"

#include "base/text.h"

#define MAX_SHOWN_BYTES 40

/* Each hexadecimal digit's value, plus one. */
static const uint8_t digits[256] = {
	['0'] = 1,  ['1'] = 2,	['2'] = 3,  ['3'] = 4,	['4'] = 5,  ['5'] = 6,
	['6'] = 7,  ['7'] = 8,	['8'] = 9,  ['9'] = 10, ['a'] = 11, ['b'] = 12,
	['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16, ['A'] = 11, ['B'] = 12,
	['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
};

/* Returns where the address ends, or NULL. Millions may pass, so this is not strtoull(). */
static const char *parse_address(const char *at, const char *end, uint64_t *address)
{
	uint64_t value = 0;

	if (end - at > 2 && at[0] == '0' && (at[1] == 'x' || at[1] == 'X'))
		at += 2;

	const char *first = at;

	for (; at < end && digits[(uint8_t)*at] && value >> 60 == 0; at++)
		value = value << 4 | (digits[(uint8_t)*at] - 1);
	*address = value;
	return at > first && (at == end || separates_addresses(*at)) ? at : NULL;
}

static struct error *malformed(const char *word, const char *end)
{
	int length = 0;

	while (word + length < end && length < MAX_SHOWN_BYTES &&
	       !separates_addresses(word[length]))
		length++;
	return error_hint(error_usage("'%.*s' is not an address", length, word),
			  "write it in hexadecimal, with at most 16 digits, as in 0x22b2bc");
}

struct error *parse_addresses(const char *text, size_t length, GArray *addresses)
{
	const size_t mark_length = strlen(BYTE_ORDER_MARK);
	const char *end = text + length;

	if (length >= mark_length && memcmp(text, BYTE_ORDER_MARK, mark_length) == 0)
		text += mark_length;
	while (text < end) {
		if (separates_addresses(*text)) {
			text++;
			continue;
		}

		uint64_t address;
		const char *after = parse_address(text, end, &address);

		if (!after)
			return malformed(text, end);
		g_array_append_val(addresses, address);
		text = after;
	}
	return NULL;
}
