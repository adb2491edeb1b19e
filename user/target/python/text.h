/* Converts the characters of a Python str. */
#pragma once

#include <stdint.h>

#include "bpf/python/layout.h"

/* The text's width is 1 to 4. The caller frees the result. */
char *python_text_to_utf8(const struct python_text *text, const uint8_t *contents);
