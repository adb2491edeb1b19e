#include "base/keyed_number.h"

#include <glib.h>

uint64_t number_after(const char *text, const char *key, uint64_t fallback)
{
	const char *at = text ? strstr(text, key) : NULL;

	if (!at)
		return fallback;
	at += strlen(key);
	at += strspn(at, " ");
	return g_ascii_isdigit(*at) ? g_ascii_strtoull(at, NULL, 10) : fallback;
}

uint64_t file_number_after(const char *path, const char *key, uint64_t fallback)
{
	g_autofree char *text = NULL;

	g_file_get_contents(path, &text, NULL, NULL);
	return number_after(text, key, fallback);
}
