/* What an ELF file that holds CPython tells about it. Addresses are the file's own. */
#pragma once

#include "elf/file.h"
#include "target/python/versions.h"

#define PYTHON_MAX_LOOP_PARTS 4

struct python_span {
	uint64_t start;
	uint64_t end;
};

struct python_interpreter {
	const struct python_version *version; /* NULL if it is unknown; then nothing else is set */
	struct python_layout layout;
	uint64_t runtime;
	struct python_span data; /* the segment that holds _PyRuntime */
	/* The function that runs Python's frames, which a compiler may have split. */
	struct python_span loop[PYTHON_MAX_LOOP_PARTS];
};

/* A file that defines this function holds an interpreter. */
#define PYTHON_FINGERPRINT "PyEval_EvalFrameEx"

/* The caller frees the result. */
struct python_interpreter *python_interpreter_examine(struct elf_file *file);

bool python_loop_contains(const struct python_interpreter *interpreter, uint64_t address);
