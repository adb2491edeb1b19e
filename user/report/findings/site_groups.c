#include "report/findings/site_groups.h"

#include "report/view/phrases.h"
#include "report/view/python_culprit.h"
#include "report/view/runtimes.h"

/* More groups than this are taken for the parts of one object, if one function makes them all. */
#define MAX_SEPARATE_GROUPS 3
#define MAX_GROUPS_MERGED 200
#define NEARLY_ALL 0.9
#define MAX_CALLERS_NAMED 2
#define MAX_SITES_COMPARED 2000

static void site_group_free(void *pointer)
{
	struct site_group *group = pointer;

	g_ptr_array_unref(group->sites);
	g_free(group);
}

static int heaviest_group_first(const void *a, const void *b)
{
	const struct site_group *left = *(void *const *)a, *right = *(void *const *)b;

	return figure_compare(right->weight, left->weight);
}

static int heaviest_site_first(const void *a, const void *b, void *weigher)
{
	const struct view_site *left = *(void *const *)a, *right = *(void *const *)b;
	site_weigher *const *weigh = weigher;

	return figure_compare((*weigh)(right->figures), (*weigh)(left->figures));
}

/* The runtime, if the story is one of its own functions. */
static const struct runtime *runtime_of_story(const struct view_stack *story)
{
	return story && story->frame->module && story->frame->python_origin == NOT_PYTHON
		       ? runtime_of_module(story->frame->module->path)
		       : NULL;
}

/* Python's <module>, <lambda> and <listcomp> say less than their lines. */
static bool is_known_by_place(const struct view_frame *frame)
{
	return frame->python_origin != NOT_PYTHON && frame->name[0] == '<' && frame->place;
}

static const char *story_title(const struct view_stack *story)
{
	if (!story)
		return NULL;
	return is_known_by_place(story->frame) ? story->frame->place : story->frame->name;
}

static void add_site(struct site_groups *all, GHashTable *by_story, const struct view_site *site,
		     uint64_t weight)
{
	const struct view_stack *story = story_of(all->teller, &site->call);
	const struct runtime *runtime = runtime_of_story(story);
	const void *key = runtime ? (const void *)runtime : story_title(story);
	struct site_group *group = g_hash_table_lookup(by_story, key);

	if (!group) {
		group = g_new(struct site_group, 1);
		*group = (struct site_group){ g_ptr_array_new(), story, .runtime = runtime };
		g_hash_table_insert(by_story, (void *)key, group);
		g_ptr_array_add(all->groups, group);
	}
	g_ptr_array_add(group->sites, (void *)site);
	group->weight += weight;
	site_sum_add(&group->sum, site->figures);
}

static void find_holder(struct site_group *group)
{
	g_autoptr(GHashTable) bytes_of = g_hash_table_new(g_str_hash, g_str_equal);
	size_t most = 0;

	for (guint i = 0; i < group->sites->len; i++) {
		const struct site *site = ((struct view_site *)group->sites->pdata[i])->figures;

		if (!site->holder)
			continue;

		const size_t bytes = GPOINTER_TO_SIZE(g_hash_table_lookup(bytes_of, site->holder)) +
				     site->live_bytes;

		g_hash_table_insert(bytes_of, (void *)site->holder, GSIZE_TO_POINTER(bytes));
		group->holder = bytes > most ? site->holder : group->holder;
		most = MAX(most, bytes);
	}
	group->has_one_holder = g_hash_table_size(bytes_of) == 1;
}

bool site_group_is_mostly_lost(const struct site_group *group)
{
	return raw_or_zero(group->sum.of[METRIC_LOST_BYTES]) > group->sum.of[METRIC_LIVE_BYTES] / 2;
}

/* Whether the two may be parts of one thing, which the caller makes. */
static bool belong_together(const struct site_group *group, const struct site_group *other,
			    const struct view_stack *caller, bool are_many)
{
	if (site_group_is_mostly_lost(group) != site_group_is_mostly_lost(other))
		return false;
	if (are_many)
		return true;
	if (!group->holder || g_strcmp0(group->holder, other->holder))
		return false;
	/* A runtime's heap holds all that its script keeps. */
	return !g_str_equal(group->holder, HOLDER_NAME_ANONYMOUS) ||
	       (other->story && other->story->frame->name == caller->frame->name);
}

static bool is_under(const struct site_group *group, const char *function)
{
	for (guint i = 0; i < MIN(group->sites->len, MAX_SITES_COMPARED); i++)
		if (!view_find_function(((struct view_site *)group->sites->pdata[i])->call.culprit,
					function))
			return false;
	return true;
}

/* The group at `first`, and the later ones that it may take in. */
struct merger {
	struct site_groups *all;
	guint first;
	bool are_many;
};

static bool is_taken(const struct merger *merger, guint index, const struct view_stack *caller)
{
	const struct site_group *group = merger->all->groups->pdata[merger->first];
	const struct site_group *other = merger->all->groups->pdata[index];

	return belong_together(group, other, caller, merger->are_many) &&
	       is_under(other, caller->frame->name);
}

/* 0 unless the caller could name the group. */
static uint64_t weight_under(const struct merger *merger, const struct view_stack *caller)
{
	const struct storyteller *teller = merger->all->teller;
	const GPtrArray *groups = merger->all->groups;
	const struct site_group *group = groups->pdata[merger->first];
	uint64_t weight = group->weight;

	if (caller != group->story &&
	    (story_worth(teller, caller) < MAX(story_worth(teller, group->story), WORTH_ADDRESS) ||
	     story_frame_is_shared(teller, caller->frame) || !is_under(group, caller->frame->name)))
		return 0;
	for (guint i = merger->first + 1; i < MIN(groups->len, MAX_GROUPS_MERGED); i++)
		if (is_taken(merger, i, caller))
			weight += ((const struct site_group *)groups->pdata[i])->weight;
	return weight;
}

/* The innermost caller that has as much under it as any, or among many groups nearly so. */
static const struct view_stack *find_common_caller(const struct merger *merger,
						   const struct view_stack *story)
{
	uint64_t most = 0;

	for (const struct view_stack *at = story->caller; at; at = at->caller)
		most = MAX(most, weight_under(merger, at));
	while (story->caller && weight_under(merger, story) <
					(merger->are_many ? (uint64_t)(NEARLY_ALL * most) : most))
		story = story->caller;
	return story;
}

static void take_in(struct site_group *group, const struct site_group *other)
{
	for (guint i = 0; i < other->sites->len; i++)
		site_sum_add(&group->sum, ((struct view_site *)other->sites->pdata[i])->figures);
	g_ptr_array_extend(group->sites, other->sites, NULL, NULL);
	group->weight += other->weight;
}

static void merge_into(struct site_groups *all, guint first)
{
	const struct merger merger = { all, first, all->groups->len > MAX_SEPARATE_GROUPS };
	struct site_group *group = all->groups->pdata[first];

	if (!group->story || group->runtime)
		return;
	group->story = find_common_caller(&merger, group->story);
	for (guint i = all->groups->len - 1; i > first; i--) {
		if (!is_taken(&merger, i, group->story))
			continue;
		take_in(group, all->groups->pdata[i]);
		g_ptr_array_remove_index(all->groups, i);
	}
	find_holder(group);
}

struct site_groups *site_groups_new(const struct view_process *shown, site_weigher *weigh)
{
	struct site_groups *all = g_new0(struct site_groups, 1);
	g_autoptr(GHashTable) by_story = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) sites = g_ptr_array_new();

	all->groups = g_ptr_array_new_with_free_func(site_group_free);
	FOR_EACH(struct view_site, site, shown->sites)
		if (weigh(site->figures))
			g_ptr_array_add(sites, site);
	if (!sites->len)
		return all;
	all->teller = storyteller_new(shown, weigh);
	g_ptr_array_sort_with_data(sites, heaviest_site_first, &weigh);
	for (guint i = 0; i < sites->len; i++) {
		const struct view_site *site = sites->pdata[i];

		add_site(all, by_story, site, weigh(site->figures));
	}
	for (guint i = 0; i < all->groups->len; i++)
		find_holder(all->groups->pdata[i]);
	g_ptr_array_sort(all->groups, heaviest_group_first);
	for (guint i = 0; i < MIN(all->groups->len, MAX_SEPARATE_GROUPS); i++)
		merge_into(all, i);
	g_ptr_array_sort(all->groups, heaviest_group_first);
	return all;
}

void site_groups_free(struct site_groups *groups)
{
	if (!groups)
		return;
	g_ptr_array_unref(groups->groups);
	storyteller_free(groups->teller);
	g_free(groups);
}

char *story_name(const struct view_stack *story)
{
	const struct view_stack *named = view_first_named(story);

	if (!story)
		return g_strdup("code with no stack");
	return named && named != story
		       ? g_strconcat(story->frame->name, " under ", named->frame->name, NULL)
		       : g_strdup(story_title(story));
}

char *story_name_with_sites(const char *name, const struct view_site *first, uint64_t sites)
{
	return sites > 1 ? g_strdup_printf("%s (#%u and %s)", name, first->number,
					   count_of(sites - 1, "more site").text)
			 : g_strdup_printf("%s (#%u)", name, first->number);
}

char *site_group_name(const struct site_group *group)
{
	g_autofree char *story = story_name(group->story);

	return story_name_with_sites(group->runtime ? group->runtime->title : story,
				     site_group_first(group), group->sum.sites);
}

/*
 * The best frame that the story's function leads to, in the first site. Of a library that is the
 * outermost, since the program or the library's own hidden code called it.
 */
static const struct view_stack *find_callee(const struct storyteller *teller,
					    const struct site_group *group)
{
	const struct view_stack *best = NULL;
	enum frame_worth best_worth = WORTH_ADDRESS;

	if (group->runtime)
		return group->story->frame->source->function ? group->story : NULL;
	for (const struct view_stack *at = site_group_first(group)->call.culprit;
	     at != group->story; at = at->caller) {
		const enum frame_worth worth = story_worth(teller, at);

		if (worth > best_worth || (worth == WORTH_LIBRARY && worth == best_worth)) {
			best = at;
			best_worth = worth;
		}
	}
	return best;
}

static void describe_callers(GString *text, const struct storyteller *teller,
			     const struct site_group *group)
{
	const struct view_stack *at = view_first_named(group->story);
	unsigned named = 0;
	bool skipped_code;

	while (at && named < MAX_CALLERS_NAMED && (at = view_next_caller(at, &skipped_code)))
		if ((story_worth(teller, at) >= WORTH_LIBRARY ||
		     g_str_equal(at->frame->name, "main")) &&
		    is_under(group, at->frame->name))
			g_string_append_printf(text, "%s%s", named++ ? " < " : " Called under ",
					       at->frame->name);
	if (named)
		g_string_append_c(text, '.');
}

void site_group_describe_stack(GString *text, const struct site_groups *groups,
			       const struct site_group *group)
{
	if (!group->story)
		return;

	const struct view_stack *callee = find_callee(groups->teller, group);

	if (callee)
		g_string_append_printf(text, " %s in %s.",
				       is_under(group, callee->frame->name)
					       ? "It allocates"
					       : "Its largest site allocates",
				       callee->frame->name);
	if (!group->runtime)
		describe_callers(text, groups->teller, group);
}
