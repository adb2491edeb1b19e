/* Addresses as people and tools write them: hexadecimal, with or without 0x. */
#pragma once

#include <stdint.h>

#include "base/error.h"

static inline bool separates_addresses(char character)
{
	return character == ',' || g_ascii_isspace(character);
}

/* Appends to an array of uint64_t. On failure it holds those before the bad one. */
struct error *parse_addresses(const char *text, size_t length, GArray *addresses);
