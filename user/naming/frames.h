/* What naming during a trace and naming afterwards have in common. */
#pragma once

#include "elf/dwarf/debug_files.h"
#include "profile/profile.h"

/* Why a module's frames may lack names or lines. */
enum naming_fault {
	FAULT_NONE,
	FAULT_NO_SYMBOLS,
	FAULT_NOT_IN_FOLDERS,
	FAULT_MISMATCHED,
	FAULT_CORRUPT,
	FAULT_UNREADABLE,
	FAULT_COUNT,
};

/* How the naming of a module went. */
struct naming_outcome {
	enum naming_fault fault;
	unsigned damaged_locations;
};

enum naming_fault naming_fault_of(enum debug_status status);

/*
 * Appends a location's frames to the profile's, at least one, and records their range. Returns
 * false if damaged debug data has cost a line, a name or inlined frames.
 */
bool frames_from_file(struct profile *profile, struct location *location, struct elf_file *file);
/* One frame. The name may be NULL. */
void frames_from_name(struct profile *profile, struct location *location, const char *name);
void frames_from_frame(struct profile *profile, struct location *location,
		       const struct frame *frame);
void frames_from_profile(struct profile *profile, struct location *location,
			 const struct profile *from, const struct location *original);

enum module_detail {
	DETAIL_FUNCTIONS,
	DETAIL_LACKING, /* some of its frames have no name */
	DETAIL_LINES,	/* it has its debug data, even if some assembly stays unnamed */
};

/* A new array, by module. */
enum module_detail *frames_detail(const struct stacks *stacks);

/* Replaces the profile's notices on each kind of fault, and adds those on damage. By module. */
void frames_add_notices(struct profile *profile, struct naming_outcome *outcomes);
/* Takes back the notice on damage, for a module that has been named anew. */
void frames_forget_damage(struct profile *profile, uint32_t module);
