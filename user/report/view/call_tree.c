#include "report/view/call_tree.h"

#include <inttypes.h>

#include "base/text.h"
#include "report/view/python_culprit.h"
#include "report/view/short_name.h"
#include "report/view/wrappers.h"

/* Beside enum filter_match. */
#define IS_NEW (1 << 6) /* the C++ library's operator new */
#define IS_WRAPPER (1 << 7)
#define NO_LINK 0

/* What is known of one stack of the profile. */
struct branch {
	uint32_t whole;	      /* the index of a link, or NO_LINK */
	uint32_t beyond_skip; /* NO_LINK unless a frame is to be skipped */
	uint8_t traits;	      /* of all its frames together */
	bool ends_in_new;
};

struct call_tree {
	struct branch *branches; /* by stack id */
	struct view_stack *links;
	GStringChunk *texts;
	bool has_focus;
	bool has_python;
	bool suppresses[FUNCTION_COUNT];
};

/* A function or path. Each is looked at once, however many frames it is in. */
struct known_text {
	const char *shown;
	uint8_t traits;
};

struct builder {
	struct call_tree *tree;
	const struct filters *filters;
	GHashTable *functions; /* by pointer, to struct known_text */
	GHashTable *python_functions;
	GHashTable *paths;
	const uint8_t *module_traits; /* by index, beyond those of the path */
	bool are_paths;
};

static const char *keep_text(struct builder *builder, char *text)
{
	const char *kept = g_string_chunk_insert_const(builder->tree->texts, text);

	g_free(text);
	return kept;
}

static struct known_text study_function(struct builder *builder, const char *function,
					bool is_python)
{
	g_autofree char *name =
		builder->are_paths || is_python ? g_strdup(function) : short_name(function);

	return (struct known_text){
		.shown = keep_text(builder, text_printable(name)),
		.traits = filters_match_function(builder->filters, function) |
			  filters_match_function(builder->filters, name) |
			  (function_is_wrapper(name) ? IS_WRAPPER : 0) |
			  (g_str_has_prefix(name, "operator new") ? IS_NEW : 0),
	};
}

static struct known_text study_path(struct builder *builder, const char *path)
{
	return (struct known_text){
		.shown = keep_text(builder, text_printable(file_name(path))),
		.traits = filters_match_path(builder->filters, path) |
			  (path_is_wrapper(path) ? IS_WRAPPER : 0),
	};
}

static struct known_text know(struct builder *builder, GHashTable *table, const char *text)
{
	struct known_text *known = g_hash_table_lookup(table, text);

	if (!text)
		return (struct known_text){ 0 };
	if (!known) {
		known = g_new(struct known_text, 1);
		*known =
			table == builder->paths
				? study_path(builder, text)
				: study_function(builder, text, table == builder->python_functions);
		g_hash_table_insert(table, (void *)text, known);
	}
	return *known;
}

/* Returns the frame's traits. */
static uint8_t name_frame(struct builder *builder, struct view_frame *frame, uint32_t module_index)
{
	const struct frame *source = frame->source;
	const struct known_text module =
		know(builder, builder->paths, frame->module ? frame->module->path : NULL);
	const struct known_text file = know(builder, builder->paths, source->file);
	const bool is_python = source->language == LANGUAGE_PYTHON;
	struct known_text function =
		know(builder, is_python ? builder->python_functions : builder->functions,
		     source->function);

	if (!function.shown) {
		function.shown = keep_text(
			builder, g_strdup_printf("%s%s0x%" PRIx64, module.shown ?: "",
						 module.shown ? "+" : "", frame->address));
		function.traits = filters_match_function(builder->filters, function.shown);
	}
	frame->name = function.shown;
	frame->place =
		file.shown && source->line
			? keep_text(builder, g_strdup_printf("%s:%u", file.shown, source->line))
			: file.shown;
	frame->is_holder = builder->are_paths;
	frame->python_origin = is_python ? python_origin_of(source->file) : NOT_PYTHON;
	builder->tree->has_python |= is_python;
	frame->is_wrapper = !frame->is_holder && !is_python &&
			    (function.traits | file.traits | module.traits) & IS_WRAPPER;

	const uint8_t of_place = file.traits | module.traits |
				 (frame->module ? builder->module_traits[module_index] : 0);

	if (!(function.traits & IS_NEW) || !(module.traits & IS_WRAPPER))
		return (function.traits & ~IS_NEW) | of_place;
	/* LeakSanitizer has its own operator new, so leak:libstdc++ does not hide every new. */
	return function.traits | (of_place & ~MATCHES_SUPPRESSION);
}

static void add_frames(struct builder *builder, const struct stacks *stacks, uint32_t index,
		       GArray *frames, GByteArray *traits)
{
	const struct location *location = &g_array_index(stacks->locations, struct location, index);

	for (uint32_t i = 0; i < location->frame_count; i++) {
		struct view_frame frame = {
			.source = &g_array_index(stacks->frames, struct frame,
						 location->first_frame + i),
			.module = location->module == NO_MODULE
					  ? NULL
					  : &g_array_index(stacks->modules, struct module,
							   location->module),
			.address = location->address,
			.location = index,
			.index = frames->len,
			.is_inlined = i + 1 < location->frame_count,
		};
		const uint8_t frame_traits = name_frame(builder, &frame, location->module);

		g_array_append_val(frames, frame);
		g_byte_array_append(traits, &frame_traits, 1);
	}
}

static const struct view_stack *link_at(const struct call_tree *tree, uint32_t link)
{
	return link == NO_LINK ? NULL : &tree->links[link];
}

static struct branch extend(struct call_tree *tree, struct branch branch, uint32_t link,
			    const struct view_frame *frame, uint8_t traits)
{
	tree->links[link] = (struct view_stack){ frame, link_at(tree, branch.whole) };
	/* The outermost match counts, but no stack is cut down to nothing. */
	if (traits & MATCHES_SKIP && branch.beyond_skip == NO_LINK)
		branch.beyond_skip = branch.whole;
	branch.whole = link;
	branch.traits |= traits;
	branch.ends_in_new = traits & IS_NEW;
	return branch;
}

/* The frames of location n are those from starts[n] up to starts[n + 1]. */
static void link_stacks(struct call_tree *tree, const GArray *nodes, const uint32_t *starts,
			const GArray *frames, const uint8_t *traits)
{
	const struct stack_node *node = &g_array_index(nodes, struct stack_node, 0);
	uint32_t link = NO_LINK + 1;
	size_t link_count = link;

	for (stack_id id = NO_STACK + 1; id < nodes->len; id++)
		link_count += starts[node[id].location + 1] - starts[node[id].location];

	tree->links = g_new(struct view_stack, link_count);

	tree->branches = g_new0(struct branch, nodes->len);
	for (stack_id id = NO_STACK + 1; id < nodes->len; id++) {
		struct branch branch = tree->branches[node[id].caller];

		for (uint32_t i = starts[node[id].location + 1]; i-- > starts[node[id].location];)
			branch = extend(tree, branch, link++,
					&g_array_index(frames, struct view_frame, i), traits[i]);
		tree->branches[id] = branch;
	}
}

/* LeakSanitizer knows a library by the link that the loader opened, which has the soname. */
static uint8_t *study_sonames(const GArray *modules, const struct filters *filters)
{
	uint8_t *traits = g_new0(uint8_t, modules->len);

	for (guint i = 0; i < modules->len; i++) {
		const struct module *module = &g_array_index(modules, struct module, i);

		if (!module->soname)
			continue;

		g_autofree char *folder = g_path_get_dirname(module->path);
		g_autofree char *link = g_build_filename(folder, module->soname, NULL);

		traits[i] = filters_match_path(filters, link);
	}
	return traits;
}

/* LeakSanitizer's stacks begin in the allocator, whose functions have a prefix in GCC's build. */
static void study_allocation_functions(struct call_tree *tree, const struct filters *filters)
{
	for (enum allocation_function at = FUNCTION_UNKNOWN + 1; at < FUNCTION_COUNT; at++) {
		const char *name = allocation_function_name(at);
		g_autofree char *whole = at == FUNCTION_NEW || at == FUNCTION_NEW_ARRAY
						 ? g_strconcat(name, "(unsigned long)", NULL)
						 : g_strconcat("__interceptor_", name, NULL);

		tree->suppresses[at] =
			filters_suppress(filters, name) || filters_suppress(filters, whole);
	}
}

struct call_tree *call_tree_new(const struct stacks *stacks, bool are_paths,
				const struct filters *filters, GArray *frames)
{
	struct call_tree *tree = g_new0(struct call_tree, 1);
	g_autoptr(GHashTable) functions = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) python_functions = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GHashTable) paths = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	g_autoptr(GByteArray) traits = g_byte_array_new();
	g_autofree uint32_t *starts = g_new0(uint32_t, stacks->locations->len + 1);
	g_autofree uint8_t *module_traits = study_sonames(stacks->modules, filters);
	struct builder builder = { tree,  filters,	 functions, python_functions,
				   paths, module_traits, are_paths };

	tree->texts = g_string_chunk_new(16384);
	tree->has_focus = filters_have_focus(filters);
	study_allocation_functions(tree, filters);
	for (uint32_t i = 0; i < stacks->locations->len; i++) {
		add_frames(&builder, stacks, i, frames, traits);
		starts[i + 1] = frames->len;
	}
	link_stacks(tree, stacks->nodes, starts, frames, traits->data);
	return tree;
}

void call_tree_free(struct call_tree *tree)
{
	if (!tree)
		return;
	g_free(tree->branches);
	g_free(tree->links);
	g_string_chunk_free(tree->texts);
	g_free(tree);
}

/* In a stripped program, the C function that cgo made for a call has no name. */
static bool is_bare_cgo_stub(const struct view_stack *at)
{
	return !at->frame->source->function && at->caller &&
	       g_str_equal(at->caller->frame->name, "runtime.asmcgocall");
}

static struct view_call find_culprit(const struct view_stack *stack)
{
	struct view_call call = { .stack = stack, .culprit = stack };

	for (; call.culprit && (call.culprit->frame->is_wrapper || is_bare_cgo_stub(call.culprit));
	     call.culprit = call.culprit->caller)
		call.via = call.culprit->frame;
	/* The runtime allocated for itself, with none of the program's code but _start above it. */
	if (!call.culprit || (!call.culprit->caller && call.via && call.via->source->function &&
			      g_str_has_prefix(call.via->source->function, "__libc_")))
		return (struct view_call){ .stack = stack, .culprit = stack };
	return call;
}

enum call_verdict call_tree_resolve(const struct call_tree *tree, stack_id stack,
				    enum allocation_function called, struct view_call *out)
{
	const struct branch *branch = &tree->branches[stack];

	*out = find_culprit(link_at(tree, branch->beyond_skip ?: branch->whole));
	if (tree->has_python)
		python_blame(out);
	if (tree->has_focus && !(branch->traits & MATCHES_FOCUS))
		return CALL_UNFOCUSED;
	/* LeakSanitizer's operator new calls no malloc. */
	if (tree->suppresses[called] && !branch->ends_in_new)
		return CALL_SUPPRESSED;
	return branch->traits & MATCHES_SUPPRESSION ? CALL_SUPPRESSED : CALL_SHOWN;
}

const struct view_stack *view_find_function(const struct view_stack *stack, const char *name)
{
	while (stack && stack->frame->name != name)
		stack = stack->caller;
	return stack;
}

const struct view_stack *view_first_named(const struct view_stack *stack)
{
	if (stack && stack->frame->source->function)
		return stack;
	while (stack && (!stack->frame->source->function || stack->frame->is_wrapper))
		stack = stack->caller;
	return stack;
}

const struct view_stack *view_next_caller(const struct view_stack *at, bool *skipped_code)
{
	const struct view_stack *next = at->caller;

	if (g_str_equal(at->frame->name, "main"))
		return NULL;
	while (next && (next->frame->is_wrapper || next->frame->name == at->frame->name))
		next = next->caller;

	const struct view_stack *named = view_first_named(next);

	*skipped_code = named && named != next;
	return named ?: next;
}
