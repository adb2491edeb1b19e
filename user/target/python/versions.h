/* All that differs between the versions of CPython. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bpf/python/layout.h"

enum python_line_format {
	PYTHON_LINES_BY_START, /* steps to the start of each line; instructions count in bytes */
	PYTHON_LINES_BY_RANGE,
	PYTHON_LINES_WITH_COLUMNS,
};

/* What only a scan needs. */
struct python_heap_layout {
	uint16_t pool_bytes;
	/* Offsets in bytes. */
	uint16_t frame_locals;
	uint16_t code_local_count;
	uint16_t code_names;
	uint16_t tuple_items;
	bool has_short_dict_entries; /* without hashes, if all the keys are texts */
};

struct python_version {
	uint8_t minor;
	/* For a version without Py_Version: a function that the versions before it lack. */
	const char *new_function;
	enum python_line_format line_format;
	/* Where _PyRuntime declares three offsets that move between patch releases; or zeros. */
	struct {
		uint16_t first_interpreter;
		uint16_t next_interpreter;
		uint16_t first_thread;
	} declared;
	struct python_layout layout;
	struct python_heap_layout heap;
};

/* The oldest first. */
extern const struct python_version python_versions[];
extern const size_t python_version_count;
