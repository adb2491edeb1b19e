/* A process's mappings. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct mapping {
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	uint64_t inode; /* 0 unless it maps a file */
	dev_t device;
	bool readable;
	bool writable;
	bool executable;
	bool shared;
	char *name; /* a path without " (deleted)", a name such as [heap], or "" */
};

/* Parses a line of maps, or a heading of smaps. The name points into the line, which it changes. */
bool mapping_parse(char *line, struct mapping *mapping);

/* Cuts what the kernel appends to the path of a deleted file. */
void mapping_trim_name(char *name);

/* An array of struct mapping, by address, which owns the names. */
struct error *maps_read(pid_t pid, GArray **mappings);
