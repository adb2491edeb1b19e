/* Numbers in the kernel's small text files. */
#pragma once

#include <stdint.h>

/* The number that follows the key and any spaces, or else the fallback. The text may be NULL. */
uint64_t number_after(const char *text, const char *key, uint64_t fallback);
uint64_t file_number_after(const char *path, const char *key, uint64_t fallback);
