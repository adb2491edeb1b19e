#include "base/text.h"

#include <stdbool.h>

static bool is_control(gunichar character)
{
	/* Format characters include those that reverse the direction of the text. */
	return character < 0x20 ||
	       (character >= 0x7f &&
		(g_unichar_iscntrl(character) || g_unichar_type(character) == G_UNICODE_FORMAT));
}

static bool is_plain_ascii(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return !*text;
}

char *text_printable(const char *text)
{
	if (is_plain_ascii(text))
		return g_strdup(text);

	g_autofree char *valid = g_utf8_make_valid(text, -1);
	GString *printable = g_string_sized_new(strlen(valid));

	for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
		const gunichar character = g_utf8_get_char(at);

		if (is_control(character))
			g_string_append_printf(printable, character < 0x100 ? "\\x%02x" : "\\u%04x",
					       character);
		else
			g_string_append_unichar(printable, character);
	}
	return g_string_free(printable, FALSE);
}

const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}
