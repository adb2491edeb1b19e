/* The offsets are those of CPython's headers, for a 64-bit build with the GIL. */
#include "target/python/versions.h"

#define NONE PYTHON_ABSENT

/* The columns are the members of struct python_layout and struct python_heap_layout. */
const struct python_version python_versions[] = {
	{
		.minor = 9,
		.new_function = "PyCMethod_New",
		.line_format = PYTHON_LINES_BY_START,
		.layout.runtime = { 32 },
		.layout.interpreter = { 0, 8 },
		.layout.thread = { 8, 176, 256, 24, NONE },
		.layout.frame = { 24, 32, 104, NONE, NONE, NONE },
		.layout.code = { 176, { 112, 104, 120 }, 40, NONE, NONE, NONE },
		.layout.characters = { 48, 72 },
		.heap = { 4096, 360, 28, 64, 24, false },
	},
	{
		.minor = 10,
		.new_function = "PyIter_Send",
		.line_format = PYTHON_LINES_BY_RANGE,
		.layout.runtime = { 32 },
		.layout.interpreter = { 0, 8 },
		.layout.thread = { 8, 176, 256, 24, NONE },
		.layout.frame = { 24, 32, 96, NONE, NONE, NONE },
		.layout.code = { 176, { 112, 104, 120 }, 40, NONE, NONE, NONE },
		.layout.characters = { 48, 72 },
		.heap = { 16384, 352, 28, 64, 24, false },
	},
	{
		.minor = 11,
		.line_format = PYTHON_LINES_WITH_COLUMNS,
		.layout.runtime = { 40 },
		.layout.interpreter = { 0, 16 },
		.layout.thread = { 8, 152, 240, 56, 8 },
		.layout.frame = { 48, 32, 56, 68, 69, NONE },
		.layout.code = { 184, { 120, 112, 136 }, 72, 184, 168, NONE },
		.layout.characters = { 48, 72 },
		.heap = { 16384, 72, 76, 32, 24, true },
	},
	{
		.minor = 12,
		.line_format = PYTHON_LINES_WITH_COLUMNS,
		.layout.runtime = { 40 },
		.layout.interpreter = { 0, 72 },
		.layout.thread = { 8, 136, 224, 56, 0 },
		.layout.frame = { 8, 0, 56, NONE, 70, 3 },
		.layout.code = { 192, { 120, 112, 136 }, 68, 192, 176, 92 },
		.layout.characters = { 40, 56 },
		.heap = { 16384, 72, 72, 32, 24, true },
	},
	{
		.minor = 13,
		.line_format = PYTHON_LINES_WITH_COLUMNS,
		.declared = { 40, 64, 72 },
		.layout.thread = { 8, 152, 224, 72, NONE },
		.layout.frame = { 8, 0, 56, NONE, 70, 3 },
		.layout.code = { 200, { 120, 112, 136 }, 68, 200, 184, 92 },
		.layout.characters = { 40, 56 },
		.heap = { 16384, 72, 72, 32, 24, true },
	},
	{
		.minor = 14,
		.line_format = PYTHON_LINES_WITH_COLUMNS,
		.declared = { 40, 64, 72 },
		.layout.thread = { 8, 152, 224, 72, NONE },
		.layout.frame = { 8, 0, 56, NONE, 74, 3 },
		.layout.code = { 208, { 120, 112, 136 }, 68, 208, 192, 92 },
		.layout.characters = { 40, 56 },
		.heap = { 16384, 80, 72, 32, 32, true },
	},
};

const size_t python_version_count = sizeof(python_versions) / sizeof(*python_versions);
