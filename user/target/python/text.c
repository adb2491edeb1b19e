#include "target/python/text.h"

#include <glib.h>
#include <string.h>

/* Python keeps the bytes of a path that are no UTF-8 as surrogates. */
char *python_text_to_utf8(const struct python_text *text, const uint8_t *contents)
{
	GString *result = g_string_new(NULL);

	for (uint32_t at = 0; at + text->width <= text->bytes; at += text->width) {
		gunichar character = 0;

		memcpy(&character, contents + at, text->width);
		if (character >= 0xdc80 && character <= 0xdcff)
			g_string_append_c(result, (char)character);
		else
			g_string_append_unichar(result, character && g_unichar_validate(character)
								? character
								: 0xfffd);
	}
	return g_string_free(result, FALSE);
}
