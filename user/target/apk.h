/* Android maps a library straight from an app's APK, a zip file, if it is stored uncompressed. */
#pragma once

#include <stdint.h>

/*
 * Finds the stored member of a zip file in which an offset lies. Returns its name, which the
 * caller frees, and sets *start to the offset of its first byte. Returns NULL if there is no such
 * member, or the file is no zip.
 */
char *apk_member_at(int fd, uint64_t offset, uint64_t *start);
