/* Call stacks, stored once for the whole profile as a tree. */
#pragma once

#include "profile/figures.h"

#define NO_MODULE UINT32_MAX

struct module {
	const char *path;
	const char *build_id; /* hexadecimal, or NULL */
	const char *soname;   /* or NULL */
};

/* Saved in profiles: add only at the end. */
enum language {
	LANGUAGE_NATIVE,
	LANGUAGE_PYTHON,
};

struct frame {
	const char *function; /* demangled, or NULL */
	const char *file;     /* or NULL */
	uint32_t line;	      /* or 0 */
	enum language language;
};

/* One return address. It has several frames where functions were inlined, innermost first. */
struct location {
	uint32_t module;  /* index, or NO_MODULE */
	uint64_t address; /* within the call instruction; the file's own, if there is a module */
	uint32_t first_frame;
	uint32_t frame_count; /* at least 1 */
};

/* The index of a stack's innermost node. Node 0 is the empty stack, and has no location. */
typedef uint32_t stack_id;
#define NO_STACK 0

struct stack_node {
	stack_id caller; /* always smaller than the node's own index */
	uint32_t location;
};

struct stacks {
	GArray *modules;   /* struct module */
	GArray *frames;	   /* struct frame */
	GArray *locations; /* struct location */
	GArray *nodes;	   /* struct stack_node */
};
