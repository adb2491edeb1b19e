#include "engine/preload/channel/code.h"

#include "base/clock.h"
#include "engine/preload/channel/allocators.h"
#include "engine/preload/channel/rule_table.h"

#define RECENT_CALLS 4096
/* So that a new name for JIT code is soon noticed. */
#define RECENT_CALLS_LIFETIME_NS (20 * NS_PER_MS)

struct recent_call {
	uint64_t address;
	stack_id caller;
	stack_id callee;
};

struct image_code {
	struct recording *recording;
	struct image *image;
	GArray *mappings; /* struct code_mapping, by address */
	uint64_t scanned_ns;
	struct code_mapping library; /* the code of our own, which is left out of stacks */
	struct channel *channel;
	struct rule_table rules;
	/* One look here saves two in tables that must be probed. */
	struct recent_call *recent_calls;
	uint64_t recent_calls_expiry_ns;
};

struct image_code *code_new(struct recording *recording, struct image *image,
			    struct channel *channel)
{
	struct image_code *code = g_new(struct image_code, 1);

	*code = (struct image_code){ .recording = recording,
				     .image = image,
				     .channel = channel,
				     .mappings =
					     g_array_new(FALSE, FALSE, sizeof(struct code_mapping)),
				     .recent_calls = g_new(struct recent_call, RECENT_CALLS) };
	rule_table_init(&code->rules, channel);
	code_scan(code, 0);
	if (image->python) {
		const struct code_mapping *mapping = python_stacks_mapping(image->python);
		const struct python_span data = object_traits(mapping->object)->python->data;

		channel->python_data = mapping->bias + data.start;
		/* A fork's interpreter may be from dlopen(). */
		if (image->process->origin != ORIGIN_FORK)
			channel->python_data_bytes = data.end - data.start;
		python_stacks_publish(image->python, &channel->python);
	}
	return code;
}

void code_free(struct image_code *code)
{
	g_array_unref(code->mappings);
	rule_table_clear(&code->rules);
	g_free(code->recent_calls);
	g_free(code);
}

static int compare_with_range(const void *key, const void *element)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct code_mapping *mapping = element;

	return (address >= mapping->end) - (address < mapping->start);
}

static const struct code_mapping *mapping_at(const GArray *mappings, uint64_t address)
{
	return mappings->len ? bsearch(&address, mappings->data, mappings->len,
				       sizeof(struct code_mapping), compare_with_range)
			     : NULL;
}

const struct code_mapping *code_mapping_at(const struct image_code *code, uint64_t address)
{
	return mapping_at(code->mappings, address);
}

const GArray *code_mappings(const struct image_code *code)
{
	return code->mappings;
}

static bool is_within(uint64_t address, const void *mappings)
{
	return mapping_at(mappings, address);
}

void code_scan(struct image_code *code, uint64_t time_ns)
{
	struct image *image = code->image;
	g_autoptr(GArray) added = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	GArray *mappings;

	code->scanned_ns = recording_now_ns(code->recording);
	if (failed(object_cache_scan(code->recording->objects, image->process->pid, image->root,
				     &mappings)))
		return;
	FOR_EACH(const struct code_mapping, mapping, mappings) {
		const struct code_mapping *old = code_mapping_at(code, mapping->start);

		if (old && memcmp(old, mapping, sizeof(*old)) == 0) {
			/* It may have been unloaded and loaded again since the last scan. */
			file_uses_add(address_space_files(image->space), mapping);
			continue;
		}
		if (is_preload_library(mapping))
			code->library = *mapping;
		if (code->mappings->len && !(old && old->object == mapping->object))
			allocators_check_late(code->recording->profile, mapping);
		address_space_map(image->space, time_ns, mapping);
		code->channel->has_go = address_space_go(image->space).code_bytes;
		if (recording_find_python(code->recording, image, mapping))
			python_stacks_publish(image->python, &code->channel->python);
		g_array_append_val(added, *mapping);
	}
	if (added->len) {
		rule_table_retire(&code->rules, is_within, added);
		code->recent_calls_expiry_ns = 0;
	}
	g_array_unref(code->mappings);
	code->mappings = mappings;
}

static stack_id callee_at(struct image_code *code, uint64_t time_ns, stack_id caller,
			  uint64_t address)
{
	if (address >= code->library.start && address < code->library.end)
		return caller;
	return address_space_callee(code->image->space, time_ns, caller, address);
}

void code_extend_stack(struct image_code *code, uint64_t time_ns, const uint64_t *addresses,
		       size_t count, stack_id *ids)
{
	stack_id id = ids[0];

	if (G_UNLIKELY(time_ns >= code->recent_calls_expiry_ns)) {
		memset(code->recent_calls, 0, RECENT_CALLS * sizeof(struct recent_call));
		code->recent_calls_expiry_ns = time_ns + RECENT_CALLS_LIFETIME_NS;
	}
	for (size_t i = 0; i < count; i++) {
		const uint64_t address = addresses[i];
		struct recent_call *call =
			&code->recent_calls[(rule_hash(address) + id) % RECENT_CALLS];

		if (G_UNLIKELY(call->address != address || call->caller != id))
			*call = (struct recent_call){ address, id,
						      callee_at(code, time_ns, id, address) };
		ids[i + 1] = id = call->callee;
	}
}

struct unwind_rule code_publish_rule(struct image_code *code, uint64_t time_ns, uint64_t address)
{
	const bool is_published = rule_table_has(&code->rules, address);

	if (!is_published && time_ns >= code->scanned_ns && !code_mapping_at(code, address))
		code_scan(code, time_ns);

	const struct unwind_rule rule = address_space_rule(code->image->space, time_ns, address);

	if (!is_published)
		rule_table_publish(&code->rules, address, &rule);
	return rule;
}

struct copied_walk {
	struct image_code *code;
	uint64_t time_ns;
	uint64_t *addresses; /* filled from the end, so that the outermost comes first */
	struct unwind_rule rule;
};

static const struct unwind_rule *visit_frame(struct stack_walk *walk, void *context)
{
	struct copied_walk *copied = context;

	copied->addresses[MAX_STACK_DEPTH - 1 - walk->depth] = walk->cursor.address;
	copied->rule = code_publish_rule(copied->code, copied->time_ns, walk->cursor.address);
	return &copied->rule;
}

struct stack_ref code_finish_walk(struct image_code *code, uint64_t time_ns, struct cursor cursor,
				  const struct stack_copy *copy)
{
	uint64_t addresses[MAX_STACK_DEPTH];
	stack_id ids[MAX_STACK_DEPTH + 1];
	struct stack_walk walk = { .cursor = cursor, .stack = *copy };
	struct copied_walk copied = { code, time_ns, addresses, NO_RULE };
	const enum step_result result = stack_walk_run(&walk, visit_frame, &copied);

	ids[0] = NO_STACK;
	code_extend_stack(code, time_ns, &addresses[MAX_STACK_DEPTH - walk.depth], walk.depth, ids);
	return stack_ref_of(ids[walk.depth], result == STEP_OUTERMOST);
}
