#include "engine/preload/code.h"

#include "base/clock.h"
#include "elf/file.h"
#include "target/allocator.h"

#define RECENT_CALLS 4096
/* So that a new name for JIT code is soon noticed. */
#define RECENT_CALLS_LIFETIME_NS (20 * NS_PER_MS)

struct recent_call {
	uint64_t address;
	stack_id caller;
	stack_id callee;
};

struct code {
	struct recording *recording;
	struct image *image;
	struct channel *channel;
	GArray *mappings; /* struct code_mapping, by address */
	uint64_t scanned_ns;
	/* Our own copy of the published table's keys, since the target can write to the table. */
	uint64_t *published;
	uint32_t slot_count;
	uint32_t used_slots;
	/* One look here saves two in tables that must be probed. */
	struct recent_call *recent_calls;
	uint64_t recent_calls_expiry_ns;
};

struct code *code_new(struct recording *recording, struct image *image, struct channel *channel)
{
	struct code *code = g_new(struct code, 1);

	*code = (struct code){ .recording = recording,
			       .image = image,
			       .channel = channel,
			       .mappings = g_array_new(FALSE, FALSE, sizeof(struct code_mapping)),
			       .published = g_new0(uint64_t, MIN_RULE_SLOTS),
			       .slot_count = MIN_RULE_SLOTS };
	code->recent_calls = g_new(struct recent_call, RECENT_CALLS);
	channel->rule_slots = MIN_RULE_SLOTS;
	code_scan(code, 0);
	return code;
}

void code_free(struct code *code)
{
	g_array_unref(code->mappings);
	g_free(code->published);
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

static struct rule_slot *shared_slot(const struct code *code, uint32_t index)
{
	return &code->channel->rules[code->slot_count + index];
}

/* A thread that is reading one of these rules would be running code that has gone. */
static void retire_rules(struct code *code, const GArray *new_mappings)
{
	for (uint32_t i = 0; i < code->slot_count; i++)
		if (mapping_at(new_mappings, code->published[i]))
			shared_slot(code, i)->address = code->published[i] = RETIRED_ADDRESS;
}

static const struct object_traits *traits_of(const struct code_mapping *mapping)
{
	if (!mapping || !mapping->object || strstr(mapping->object->path, "memfd:heaptap-library"))
		return NULL;
	return object_traits(mapping->object);
}

static void miss_allocator(const struct code *code, const struct code_mapping *mapping,
			   const char *circumstance)
{
	struct profile *profile = code->recording->profile;

	profile->losses[LOSS_ENTRY_UNPROBED]++;
	profile_notice(profile,
		       "%s has an allocator %s, whose calls a preloaded library cannot see; "
		       "--engine bpf counts them.",
		       mapping->object->path, circumstance);
}

/* Such as the second libc that dlmopen() brings. Entry points are hooked only at the start. */
static void check_for_late_allocator(const struct code *code, const struct code_mapping *mapping,
				     const struct code_mapping *old)
{
	if (!code->mappings->len || (old && old->object == mapping->object))
		return;

	const struct object_traits *traits = traits_of(mapping);

	if (traits && traits->allocators)
		miss_allocator(code, mapping, "that was loaded after the start");
}

void code_scan(struct code *code, uint64_t time_ns)
{
	struct image *image = code->image;
	g_autoptr(GArray) added = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	GArray *mappings;

	code->scanned_ns = recording_now_ns(code->recording);
	if (failed(object_cache_scan(code->recording->objects, image->process->pid, image->root,
				     &mappings)))
		return;
	FOR_EACH(const struct code_mapping, mapping, mappings) {
		const struct code_mapping *old = mapping_at(code->mappings, mapping->start);

		if (old && memcmp(old, mapping, sizeof(*old)) == 0)
			continue;
		check_for_late_allocator(code, mapping, old);
		address_space_map(image->space, time_ns, mapping);
		g_array_append_val(added, *mapping);
	}
	if (added->len) {
		retire_rules(code, added);
		code->recent_calls_expiry_ns = 0;
	}
	g_array_unref(code->mappings);
	code->mappings = mappings;
}

void code_extend_stack(struct code *code, uint64_t time_ns, const uint64_t *addresses, size_t count,
		       stack_id *ids)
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
						      address_space_callee(code->image->space,
									   time_ns, id, address) };
		ids[i + 1] = id = call->callee;
	}
}

/* The slot that holds the address, or else the one that should. */
static uint32_t find_slot(const struct code *code, uint64_t address)
{
	uint32_t vacant = UINT32_MAX;

	for (uint32_t i = rule_hash(address);; i++) {
		const uint32_t index = i & (code->slot_count - 1);

		if (code->published[index] == address)
			return index;
		if (code->published[index] <= RETIRED_ADDRESS && vacant == UINT32_MAX)
			vacant = index;
		if (code->published[index] == NO_ADDRESS)
			return vacant;
	}
}

static void publish(struct code *code, uint64_t address, const struct unwind_rule *rule)
{
	const uint32_t index = find_slot(code, address);

	code->used_slots += code->published[index] == NO_ADDRESS;
	code->published[index] = address;
	shared_slot(code, index)->rule = *rule;
	STORE(shared_slot(code, index)->address, address, release);
}

static void grow_table(struct code *code)
{
	g_autofree uint64_t *addresses = code->published;
	const struct rule_slot *old = shared_slot(code, 0);
	const uint32_t old_count = code->slot_count;

	code->slot_count *= 2;
	code->used_slots = 0;
	code->published = g_new0(uint64_t, code->slot_count);
	for (uint32_t i = 0; i < old_count; i++)
		if (addresses[i] > RETIRED_ADDRESS)
			publish(code, addresses[i], &old[i].rule);
	STORE(code->channel->rule_slots, code->slot_count, release);
}

struct unwind_rule code_teach(struct code *code, uint64_t time_ns, uint64_t address)
{
	const bool is_published = code->published[find_slot(code, address)] == address;

	if (!is_published && time_ns >= code->scanned_ns && !mapping_at(code->mappings, address))
		code_scan(code, time_ns);

	const struct unwind_rule rule = address_space_rule(code->image->space, time_ns, address);

	if (is_published || address <= RETIRED_ADDRESS)
		return rule;
	if (code->used_slots >= code->slot_count / 2 && code->slot_count < MAX_RULE_SLOTS)
		grow_table(code);
	if (code->used_slots < code->slot_count / 8 * 7)
		publish(code, address, &rule);
	return rule;
}

struct stack_ref code_finish_walk(struct code *code, uint64_t time_ns, struct cursor cursor,
				  const struct stack_copy *copy)
{
	uint64_t addresses[MAX_STACK_DEPTH];
	enum step_result result = STEP_MOVED;
	stack_id id = NO_STACK;
	size_t depth = 0;

	while (result == STEP_MOVED && depth < MAX_STACK_DEPTH) {
		const struct unwind_rule rule = code_teach(code, time_ns, cursor.address);

		addresses[depth++] = cursor.address;
		result = cursor_step(&cursor, &rule, copy, TRACK_ALL);
	}
	while (depth--)
		id = address_space_callee(code->image->space, time_ns, id, addresses[depth]);
	return stack_ref_of(id, result == STEP_OUTERMOST);
}

enum allocator code_allocator(const struct code *code, uint64_t malloc_address)
{
	const struct object_traits *traits = traits_of(mapping_at(code->mappings, malloc_address));

	return traits && traits->exported_malloc != ALLOCATOR_NONE ? traits->exported_malloc
								   : ALLOCATOR_OTHER;
}

bool code_is_go(const struct code *code)
{
	Elf64_Shdr section;

	FOR_EACH(const struct code_mapping, mapping, code->mappings)
		if (mapping->object && mapping->object->elf &&
		    elf_file_section(mapping->object->elf, ".go.buildinfo", &section))
			return true;
	return false;
}

bool code_is_allocator(const struct code *code, uint64_t address)
{
	const struct object_traits *traits = traits_of(mapping_at(code->mappings, address));

	return traits && !traits->is_program && traits->own_allocator != ALLOCATOR_NONE &&
	       traits->own_allocator != ALLOCATOR_OTHER;
}

/* Returns false if some of the mapping's entry points cannot be hooked. */
static bool publish_entry_points(struct channel *channel, const struct code_mapping *mapping,
				 const struct object_traits *traits)
{
	FOR_EACH(const struct entry_point, entry, traits->entry_points) {
		const uint64_t address = mapping->bias + entry->address;

		if (!call_is_counted(entry->shape.action) || compare_with_range(&address, mapping))
			continue;
		if (traits->is_program || channel->redirect_count >= MAX_REDIRECTS)
			return false;
		channel->redirects[channel->redirect_count++] =
			(struct redirect){ address, mapping->start, mapping->end, entry->shape };
	}
	return true;
}

void code_publish_entry_points(struct code *code)
{
	FOR_EACH(const struct code_mapping, mapping, code->mappings) {
		const struct object_traits *traits = traits_of(mapping);

		if (traits && !publish_entry_points(code->channel, mapping, traits))
			miss_allocator(code, mapping, "built in");
	}
}
