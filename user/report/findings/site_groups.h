/* The sites of a finding, gathered under the few functions that tell their story. */
#pragma once

#include "report/view/story.h"

struct site_group {
	GPtrArray *sites;		/* const struct view_site *, the heaviest first */
	const struct view_stack *story; /* in the stack of the first site; NULL if it has none */
	const struct runtime *runtime;	/* if its stacks have nothing better; else NULL */
	uint64_t weight;
	struct site_sum sum;
	const char *holder; /* the root that holds most of its live bytes, or NULL */
	bool has_one_holder;
};

struct site_groups {
	GPtrArray *groups; /* struct site_group *, the heaviest first */
	struct storyteller *teller;
};

struct site_groups *site_groups_new(const struct view_process *shown, site_weigher *weigh);
void site_groups_free(struct site_groups *groups);
DEFINE_AUTO(site_groups, site_groups_free)

static inline const struct view_site *site_group_first(const struct site_group *group)
{
	return group->sites->pdata[0];
}

bool site_group_is_mostly_lost(const struct site_group *group);
/* "parse (#1 and 2 more sites)". The caller frees it. */
char *site_group_name(const struct site_group *group);
/* Appends what its function calls, and who calls it: " Allocated in f. Called under g < main." */
void site_group_describe_stack(GString *text, const struct site_groups *groups,
			       const struct site_group *group);
/* "parse", or "app+0x1234 under main", for the frame that story_of() gave. The caller frees it. */
char *story_name(const struct view_stack *story);
/* Adds the number of the first site, and how many more there are. The caller frees it. */
char *story_name_with_sites(const char *name, const struct view_site *first, uint64_t sites);
