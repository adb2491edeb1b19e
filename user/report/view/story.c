#include "report/view/story.h"

#include <fnmatch.h>

#include "report/view/python_culprit.h"
#include "report/view/runtimes.h"

/* Sites are in order of weight, so these are the ones that show how a function is used. */
#define SITES_STUDIED 2000
#define RECURSION_SPAN 12

/* What passes through one frame. */
struct frame_use {
	uint64_t chosen_blocks; /* allocated by the finding's sites */
	uint64_t other_frees;
	uint8_t worth; /* enum frame_worth */
	bool has_worth;
};

struct storyteller {
	GHashTable *uses;      /* from a struct view_frame to its struct frame_use */
	GHashTable *recursive; /* a set of names */
};

static const char *const in_every_stack[] = {
	"main",
	"_start",
	"main.main",
	"runtime.*",
	"<module>",
	"Perl_runops_*",
	"perl_run",
	"uv_run",
	"g_main_loop_run",
	"g_main_context_*",
	"node::Start*",
	"Builtins_*",
	"JavaCalls::*",
	"*JavaMain",
	"Builtin:*",
	"BytecodeHandler:*",
	"Interpreter",
	"StubRoutines*",
	"__pthread_start",
	"__start_thread",
};

static const char *const helpers[] = {
	"_*", "*::_*", "uv__*", "*::internal::*", "*::detail::*", "*::operator()",
};

static const char *const system_folders[] = {
	"/lib*/*", "/usr/lib*/*", "/usr/local/lib*/*", "/system/lib*/*", "/apex/*",
};

static const char *const in_the_jdk[] = { "java.*", "javax.*", "jdk.*", "sun.*", "Java_java_*" };

#define MATCHES(patterns, text) matches(patterns, G_N_ELEMENTS(patterns), text)

static bool matches(const char *const *patterns, size_t count, const char *text)
{
	for (size_t i = 0; i < count; i++)
		if (!fnmatch(patterns[i], text, 0))
			return true;
	return false;
}

static bool is_recursive_here(const struct view_stack *at)
{
	const struct view_stack *caller = at->caller;

	for (int i = 0; caller && i < RECURSION_SPAN; i++, caller = caller->caller)
		if (caller->frame->name == at->frame->name)
			return true;
	return false;
}

static struct frame_use *use_of(const struct storyteller *teller, const struct view_frame *frame)
{
	struct frame_use *use = g_hash_table_lookup(teller->uses, frame);

	if (!use) {
		use = g_new0(struct frame_use, 1);
		g_hash_table_insert(teller->uses, (void *)frame, use);
	}
	return use;
}

static void study_call(struct storyteller *teller, const struct view_call *call,
		       uint64_t chosen_blocks, uint64_t other_frees)
{
	for (const struct view_stack *at = call->culprit; at; at = at->caller) {
		struct frame_use *use = use_of(teller, at->frame);

		use->chosen_blocks += chosen_blocks;
		use->other_frees += other_frees;
		if (is_recursive_here(at))
			g_hash_table_add(teller->recursive, (void *)at->frame->name);
	}
}

static struct storyteller *storyteller_empty(void)
{
	struct storyteller *teller = g_new(struct storyteller, 1);

	teller->uses = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	teller->recursive = g_hash_table_new(NULL, NULL);
	return teller;
}

struct storyteller *storyteller_new(const struct view_process *shown, site_weigher *weigh)
{
	struct storyteller *teller = storyteller_empty();

	for (guint i = 0; i < MIN(shown->sites->len, SITES_STUDIED); i++) {
		const struct view_site *site = &g_array_index(shown->sites, struct view_site, i);
		const uint64_t blocks = raw_or_zero(site->figures->allocations);

		if (weigh(site->figures))
			study_call(teller, &site->call, blocks, 0);
		else
			study_call(teller, &site->call, 0,
				   blocks - MIN(blocks, site->figures->live_blocks));
	}
	return teller;
}

void storyteller_free(struct storyteller *teller)
{
	if (!teller)
		return;
	g_hash_table_unref(teller->uses);
	g_hash_table_unref(teller->recursive);
	g_free(teller);
}

static bool is_helper(const struct storyteller *teller, const char *name)
{
	return MATCHES(helpers, name) || strcasestr(name, "alloc") ||
	       g_hash_table_contains(teller->recursive, name);
}

static enum frame_worth judge(const struct storyteller *teller, const struct view_frame *frame)
{
	const char *path = frame->module ? frame->module->path : "";

	if (frame->is_wrapper || MATCHES(in_every_stack, frame->name))
		return WORTH_NOTHING;
	if (!frame->source->function)
		return WORTH_ADDRESS;
	if (frame->python_origin != NOT_PYTHON)
		return frame->python_origin == PYTHON_OWN ? WORTH_OWN : WORTH_LIBRARY;
	/* Node's own scripts, as its perf map names them. */
	if (strstr(frame->name, " node:"))
		return WORTH_RUNTIME;
	if (is_helper(teller, frame->name))
		return WORTH_HELPER;
	if (runtime_of_module(path))
		return WORTH_RUNTIME;
	if (MATCHES(in_the_jdk, frame->name))
		return WORTH_LIBRARY;
	return strstr(path, ".so") && MATCHES(system_folders, path) ? WORTH_LIBRARY : WORTH_OWN;
}

enum frame_worth story_worth(const struct storyteller *teller, const struct view_stack *at)
{
	struct frame_use *use = use_of(teller, at->frame);

	if (!use->has_worth)
		use->worth = judge(teller, at->frame);
	use->has_worth = true;
	/* The outermost frame is where the thread began. */
	return use->worth == WORTH_ADDRESS && !at->caller ? WORTH_NOTHING : use->worth;
}

bool story_frame_is_shared(const struct storyteller *teller, const struct view_frame *frame)
{
	const struct frame_use *use = use_of(teller, frame);

	return use->other_frees > use->chosen_blocks;
}

const struct view_stack *story_of(const struct storyteller *teller, const struct view_call *call)
{
	const struct view_stack *best = call->culprit;
	unsigned best_score = 0;

	/* A script's frame has been chosen with care, and main may be the one that allocates. */
	if (!best || best->frame->python_origin != NOT_PYTHON ||
	    g_str_equal(best->frame->name, "main"))
		return best;
	for (const struct view_stack *at = call->culprit; at; at = at->caller) {
		const enum frame_worth worth = story_worth(teller, at);
		const unsigned score = 2 * worth + (worth > WORTH_ADDRESS &&
						    !story_frame_is_shared(teller, at->frame));

		if (score > best_score) {
			best = at;
			best_score = score;
		}
	}
	return best;
}

const struct view_stack *story_of_call(const struct view_call *call)
{
	AUTO(storyteller) *teller = storyteller_empty();

	study_call(teller, call, 0, 0);
	return story_of(teller, call);
}
