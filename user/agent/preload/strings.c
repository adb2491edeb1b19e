/* The few string functions that the library and its compiler use; see system.h for why. */
#include <stdint.h>
#include <string.h>

void *mempcpy(void *restrict to, const void *restrict from, size_t size)
{
	char *target = to;
	const char *source = from;

	for (; size >= 32; size -= 32, target += 32, source += 32)
		__builtin_memcpy(target, source, 32);
	while (size--)
		*target++ = *source++;
	return target;
}

void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
	return (char *)mempcpy(to, from, size) - size;
}

void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((char *)to)[i] = byte;
	return to;
}

char *strchrnul(const char *text, int letter)
{
	while (*text && *text != letter)
		text++;
	return (char *)text;
}

size_t strlen(const char *text)
{
	return strchrnul(text, '\0') - text;
}

char *stpcpy(char *restrict to, const char *restrict from)
{
	return (char *)mempcpy(to, from, strlen(from) + 1) - 1;
}

int strncmp(const char *left, const char *right, size_t size)
{
	for (; size; size--, left++, right++)
		if (*left != *right || !*left)
			return (uint8_t)*left - (uint8_t)*right;
	return 0;
}

int strcmp(const char *left, const char *right)
{
	return strncmp(left, right, SIZE_MAX);
}

char *strcpy(char *restrict to, const char *restrict from)
{
	stpcpy(to, from);
	return to;
}
