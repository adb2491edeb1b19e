/* Folds any number of mappings or open files into a short list of groups. */
#pragma once

#include "profile/footprint.h"

struct grouping;

struct grouping *grouping_new(void);
/* `figures` gives the kind and the sizes of one member. The name is copied. */
void grouping_add(struct grouping *grouping, const char *name, const struct memory_group *figures);
/* Frees the grouping. Returns an array of struct memory_group, the largest first. */
GArray *grouping_finish(struct grouping *grouping);

/* Sets what each group has gained on the groups of an earlier reading. */
void groups_compare(GArray *groups, const GArray *earlier);
