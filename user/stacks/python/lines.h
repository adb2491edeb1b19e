/* Decodes a code object's table from instructions to lines. */
#pragma once

#include "target/python/versions.h"

struct python_line_table {
	enum python_line_format format;
	int32_t first_line;
	const uint8_t *bytes;
	size_t size;
};

/* The instruction is counted as a frame counts it. 0 if it has no line, or the table is cut. */
uint32_t python_line_at(const struct python_line_table *table, int32_t instruction);
