/* What naming during a trace and naming afterwards have in common. */
#pragma once

#include "elf/debug.h"
#include "profile/profile.h"

/* Why a module's frames may lack names or lines. */
enum naming_fault {
	FAULT_NONE,
	FAULT_NO_SYMBOLS,
	FAULT_MISMATCHED,
	FAULT_CORRUPT,
	FAULT_UNREADABLE,
	FAULT_COUNT,
};

enum naming_fault naming_fault_of(enum debug_status status);

/*
 * Appends a location's frames to the profile's, at least one, and points it at them. Returns false
 * if the file's names were garbage, and so were left out.
 */
bool frames_from_file(struct profile *profile, struct location *location, struct elf_file *file);
/* One frame. The name may be NULL. */
void frames_from_name(struct profile *profile, struct location *location, const char *name);
void frames_from_profile(struct profile *profile, struct location *location,
			 const struct profile *from, const struct location *original);

/* Replaces the profile's notices on names: one for each kind of fault. faults is by module. */
void frames_add_notices(struct profile *profile, enum naming_fault *faults);
