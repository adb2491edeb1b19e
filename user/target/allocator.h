/* Which allocators an ELF file holds, and which of its functions a trace must see. */
#pragma once

#include "bpf/shared.h"
#include "target/object.h"
#include "target/python/interpreter.h"

struct entry_point {
	const char *name; /* static; that of one alias */
	uint64_t address;
	uint64_t size;
	struct call_shape shape;
	/* An ifunc's resolver, which takes no probe. What it can pick has entries of its own... */
	bool is_resolver;
	bool has_unknown_choice; /* ...unless its code does not show that */
};

struct object_traits {
	/* struct entry_point, one for each address: every action but CALL_RET. Often empty. */
	GArray *entry_points;
	uint32_t allocators;		   /* a bit for each enum allocator */
	enum allocator exported_malloc;	   /* whose malloc the file offers to the program */
	enum allocator own_allocator;	   /* the file's first allocator that is not a libc's */
	struct python_interpreter *python; /* NULL unless the file holds one */
	bool is_program;
	bool is_loader;
	bool needs_ptrace; /* a debugger or sanitizer, which fails if we are its tracer */
};

/* Whether it is a program that reads this machine's code in order to run it, as valgrind does. */
bool object_is_emulator(const struct object *object);
/* Says why no probe may be put into a process that has this ELF file as code. */
struct error *object_check_probes(const struct object *object);

/* Worked out on first use, and kept by the object. */
const struct object_traits *object_traits(struct object *object);
void object_traits_free(struct object_traits *traits);

/* NULL if no entry point starts at the address. */
const struct entry_point *entry_point_at(const struct object_traits *traits, uint64_t address);

/* The name of the preload engine's library, which exports a malloc but is no allocator. */
#define LIBRARY_NAME "heaptap-library"

static inline bool is_preload_library(const struct code_mapping *mapping)
{
	return mapping && mapping->object && strstr(mapping->object->path, "memfd:" LIBRARY_NAME);
}

static inline bool allocator_is_libc(enum allocator allocator)
{
	return allocator == ALLOCATOR_GLIBC || allocator == ALLOCATOR_MUSL ||
	       allocator == ALLOCATOR_BIONIC;
}

/* Whether the file is taken to hold nothing but an allocator. */
static inline bool is_allocator_library(const struct object_traits *traits)
{
	return !traits->is_program && traits->exported_malloc != ALLOCATOR_NONE &&
	       !allocator_is_libc(traits->exported_malloc);
}

/* Whether such a call allocates or frees, as opposed to those that only explain the heap. */
static inline bool call_is_counted(enum call_action action)
{
	return action >= CALL_ALLOCATE && action <= CALL_FREE;
}
