/* Where a trace's profile goes, along with its checkpoints and snapshots. */
#pragma once

#include "base/output.h"
#include "profile/profile.h"

struct profile_target {
	char *path;
	struct safe_path place; /* found at the start, before the target can plant a link */
	struct output *stream;	/* a device or pipe, which is opened and written just once */
	char *snapshot_stem;
	struct safe_path snapshot_place;
};

/* Finds out now whether the path can be written. If it is NULL, it is "heaptap.NAME.PID.heap", or
 * has a number too if that exists. */
struct error *profile_target_open(struct profile_target *target, const char *path, const char *name,
				  pid_t pid);
void profile_target_close(struct profile_target *target);

/* For trace_snapshot(), with the target as context. */
void profile_target_checkpoint(struct profile *profile, void *context);
void profile_target_snapshot(struct profile *profile, void *context);

/* If it fails, it tries other folders, and the error says where the profile is. */
struct error *profile_target_save(struct profile_target *target, const struct profile *profile);
