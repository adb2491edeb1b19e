/*
 * The frames of one file's addresses. Each file has its own lock, so one that must be closed waits
 * for no other. The first four functions are for the loop's thread, and never wait for naming.
 */
#pragma once

#include "naming/frames.h"
#include "target/object.h"

struct module_names;

struct module_names *module_names_new(const struct object *object);
/* Holds the file open, if the object is, until the address has been named. Returns its index. */
uint32_t module_names_add(struct module_names *names, uint64_t address);
/* These two ask the next module_names_flush() to close the file, and to free what was parsed. */
void module_names_close(struct module_names *names);
void module_names_unload(struct module_names *names);

/* Names every address so far, and then closes or unloads the file if that was asked for. */
void module_names_flush(struct module_names *names);
/* Flushes if need be, and gives the location the frames of the address with that index. */
void module_names_copy(struct module_names *names, uint32_t index, struct profile *profile,
		       struct location *location);
struct naming_outcome module_names_outcome(struct module_names *names);
void module_names_free(struct module_names *names);
