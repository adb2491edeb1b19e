/* Makes the snapshots of a continuous trace into profiles like Go's. */
#pragma once

#include "profile/profile.h"

/* A process that has ended keeps its allocations, but has nothing in use. */
void snapshot_empty_ended(struct profile *snapshot);
/* Leaves what each site has done since an earlier snapshot. Its live figures may wrap below 0. */
void snapshot_subtract(struct profile *snapshot, const struct profile *earlier);
