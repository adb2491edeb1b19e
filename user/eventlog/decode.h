/* Payloads as text. A payload may hold any bytes. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Appends the tag's name and "field=value" for each field. With `raw`, or for an event that is
 * neither heaptap's nor Dalvik's, appends it as logcat does without a tag file: "[42] [1,[a]]".
 * Returns false if the payload is damaged, having appended what could be read.
 */
bool payload_describe(const uint8_t *bytes, size_t size, bool raw, GString *text);
