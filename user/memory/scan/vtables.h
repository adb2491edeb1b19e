/* Recognises the vtables of the Itanium C++ ABI, which GCC and Clang use on Linux. */
#pragma once

#include "memory/scan/modules.h"

/*
 * A new name for the class of an object whose first word is this address in the module, or NULL.
 * The name comes from a file: the process's memory gives only addresses.
 */
char *vtable_class_name(struct scan_module *module, struct process_memory *memory,
			uint64_t address);

/*
 * std::make_shared puts an object behind its counts, in a class of the library's. Given that class,
 * returns the object's; else NULL.
 */
char *shared_object_class(const char *class_name);
