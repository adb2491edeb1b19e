#include "engine/bpf/probes/placement.h"

#include "base/clock.h"
#include "elf/frame_index.h"
#include "elf/linkage.h"
#include "engine/bpf/probes/placement_prologue.h"
#include "profile/figures.h"
#include "target/allocator_names.h"

/* Far more than any allocator takes, so that a crafted file costs little. */
#define MAX_FUNCTION_BYTES (256 * 1024)
#define MAX_SITES 4096
#define MAX_CPU_NS (5 * NS_PER_S)
#define INSTRUCTIONS_PER_CLOCK_READ 64
/* Enough for any one instruction, and for a stub of the procedure linkage table. */
#define WINDOW_BYTES 16

struct plan {
	struct elf_file *elf;
	const struct object_traits *traits;
	struct disassembler *disassembler;
	bool return_probes_are_safe;
	bool has_gate_jumps;
	uint64_t deadline_ns; /* of CPU time */
	GArray *sites;
	const struct entry_point *entry; /* the one being placed */
};

static bool is_overdue(const struct plan *plan)
{
	return clock_read_ns(CLOCK_THREAD_CPUTIME_ID) > plan->deadline_ns;
}

static struct machine_code read_code(const struct plan *plan, uint64_t address, void *buffer,
				     size_t size)
{
	return (struct machine_code){ buffer, elf_file_read(plan->elf, address, buffer, size),
				      address };
}

/* Where control really goes from an address, which may hold a stub. */
static struct elf_linked_symbol see_through_stub(const struct plan *plan, uint64_t address)
{
	uint8_t window[WINDOW_BYTES];
	const uint64_t slot = stub_jump_slot(plan->disassembler,
					     read_code(plan, address, window, sizeof(window)));
	struct elf_linked_symbol destination = { .address = slot ? 0 : address };

	if (slot)
		elf_slot_symbol(plan->elf, slot, &destination);
	return destination;
}

/* The shape of the entry point that a jump or call leads to, in any file; or CALL_NONE. */
static struct call_shape shape_reached_by(const struct plan *plan,
					  const struct probe_instruction *transfer)
{
	if (!transfer->target)
		return (struct call_shape){ 0 };

	const struct elf_linked_symbol destination = see_through_stub(plan, transfer->target);
	const struct entry_point *entry = entry_point_at(plan->traits, destination.address);

	return entry ? entry->shape : standard_shape(destination.name);
}

/* Whether the function does no more than hand the same request to another entry point. */
static bool is_forwarder(const struct plan *plan, const struct prologue_site *site)
{
	const struct call_shape *own = &site->shape;

	if (site->instruction.flow != FLOW_JUMP || !call_is_counted(own->action))
		return false;

	const struct call_shape next = shape_reached_by(plan, &site->instruction);

	if (next.action != own->action || next.pointer_arg != own->pointer_arg)
		return false;
	return own->action == CALL_FREE ||
	       (next.size_arg == own->size_arg && next.count_arg == own->count_arg);
}

/* Whether an operator new begins by calling a C allocator, whose probes cost much less. */
static bool is_wrapper(const struct plan *plan, struct machine_code function)
{
	struct probe_instruction next;

	while (probe_instruction_next(plan->disassembler, &function, &next))
		if (next.flow != FLOW_NEXT)
			return next.flow == FLOW_CALL &&
			       shape_reached_by(plan, &next).action == CALL_ALLOCATE;
	return false;
}

bool placement_calls_allocator(struct object *object, const struct entry_point *entry)
{
	AUTO(disassembler) *disassembler =
		disassembler_new(elf_file_header(object->elf)->e_machine, NULL);
	const struct plan plan = { .elf = object->elf,
				   .traits = object_traits(object),
				   .disassembler = disassembler };
	const size_t size = MIN(entry->size, MAX_FUNCTION_BYTES);
	g_autofree void *buffer = g_malloc(size);
	struct machine_code function = read_code(&plan, entry->address, buffer, size);
	struct probe_instruction next;

	while (probe_instruction_next(disassembler, &function, &next)) {
		const enum call_action action = shape_reached_by(&plan, &next).action;

		if (next.target != entry->address &&
		    (action == CALL_ALLOCATE || action == CALL_NEW))
			return true;
	}
	return false;
}

static bool add_site(struct plan *plan, const struct probe_instruction *instruction,
		     struct call_shape shape, bool wants_return_probe)
{
	struct probe_site site = {
		.function = plan->entry->name,
		.shape = shape,
		.wants_return_probe = wants_return_probe,
		.is_emulated = instruction->treatment == TREATMENT_EMULATED,
	};

	if (instruction->treatment == TREATMENT_REFUSED ||
	    !elf_file_offset_of(plan->elf, instruction->address, &site.file_offset))
		return false;
	for (guint i = 0; i < plan->sites->len; i++)
		if (g_array_index(plan->sites, struct probe_site, i).file_offset ==
		    site.file_offset)
			return true;
	if (plan->sites->len == MAX_SITES)
		return false;
	g_array_append_val(plan->sites, site);
	return true;
}

/* A search for the return instructions that a call can end on. */
struct return_search {
	GArray *pending;     /* uint64_t: addresses that jumps lead to */
	GHashTable *visited; /* the address of each instruction */
};

static bool add_return(struct plan *plan, const struct probe_instruction *instruction,
		       uint8_t result_arg)
{
	const struct call_shape shape = { .action = CALL_RET,
					  .allocator = plan->entry->shape.allocator,
					  .pointer_arg = result_arg };

	return add_site(plan, instruction, shape, false);
}

/* Inside glibc these functions have no name, as the loader picks them by processor. */
static bool returns_first_argument(const struct elf_linked_symbol *function)
{
	static const char *const names[] = { "memset", "memcpy", "memmove", "", NULL };

	return !function->address && g_strv_contains(names, function->name);
}

static bool walk_follow(struct plan *plan, struct return_search *walk,
			const struct probe_instruction *transfer)
{
	const struct elf_linked_symbol destination =
		see_through_stub(plan, transfer->target ?: transfer->address);

	/* calloc may end in a jump to memset, whose own returns are out of reach. */
	if (returns_first_argument(&destination))
		return transfer->flow == FLOW_JUMP && add_return(plan, transfer, 1);
	/* Another entry point reports its own result. */
	if (destination.address && !entry_point_at(plan->traits, destination.address))
		g_array_append_val(walk->pending, destination.address);
	return true;
}

/*
 * Goes on to the function's end, which covers the cases of a switch and stops after a call that
 * never returns. If the end is unknown, it stops where control leaves.
 */
static bool walk_from(struct plan *plan, struct return_search *walk, uint64_t address)
{
	const uint64_t end = elf_function_end(plan->elf, address);
	uint8_t window[WINDOW_BYTES];
	struct probe_instruction next;

	while ((!end || address < end) &&
	       g_hash_table_add(walk->visited, GSIZE_TO_POINTER(address))) {
		struct machine_code code = read_code(plan, address, window, sizeof(window));

		if (!probe_instruction_next(plan->disassembler, &code, &next) ||
		    (g_hash_table_size(walk->visited) % INSTRUCTIONS_PER_CLOCK_READ == 0 &&
		     is_overdue(plan)))
			return false;
		if (next.flow == FLOW_RETURN && !add_return(plan, &next, 0))
			return false;
		if ((next.flow == FLOW_BRANCH || next.flow == FLOW_JUMP) &&
		    !walk_follow(plan, walk, &next))
			return false;
		if (!end && (next.flow == FLOW_RETURN || next.flow == FLOW_JUMP))
			break;
		address = code.address;
	}
	return true;
}

static bool place_returns(struct plan *plan)
{
	g_autoptr(GArray) pending = g_array_new(false, false, sizeof(uint64_t));
	g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
	struct return_search walk = { pending, visited };

	g_array_append_val(pending, plan->entry->address);
	for (guint i = 0; i < pending->len; i++) {
		const uint64_t address = g_array_index(pending, uint64_t, i);

		if (!g_hash_table_contains(visited, GSIZE_TO_POINTER(address)) &&
		    !walk_from(plan, &walk, address))
			return false;
	}
	return true;
}

static bool result_matters(enum call_action action)
{
	return action != CALL_FREE && action != CALL_MARK && action != CALL_LOADER_CHANGE &&
	       action != CALL_EXIT;
}

static bool place_entry(struct plan *plan)
{
	const struct entry_point *entry = plan->entry;
	const enum call_action action = entry->shape.action;
	const size_t size = MIN(entry->size ?: WINDOW_BYTES, MAX_FUNCTION_BYTES);
	g_autofree void *buffer = g_malloc(size);
	struct machine_code function = read_code(plan, entry->address, buffer, size);
	struct prologue_site site;

	if (size != entry->size || plan->has_gate_jumps) {
		/* Without the whole function, no later site can be shown to be safe. */
		site.shape = entry->shape;
		if (!probe_instruction_next(plan->disassembler, &function, &site.instruction))
			return false;
	} else if (!prologue_choose_site(plan->disassembler, function, entry->shape, &site)) {
		return false;
	} else if (action == CALL_NEW && is_wrapper(plan, function)) {
		return true;
	}
	if (is_forwarder(plan, &site))
		return true;

	const bool by_return_probe =
		result_matters(action) && action != CALL_NEW && plan->return_probes_are_safe;

	return add_site(plan, &site.instruction, site.shape, by_return_probe) &&
	       (by_return_probe || !result_matters(action) || place_returns(plan));
}

/* The stub through which the file calls a function of another, or 0. */
static uint64_t find_stub(const struct plan *plan, const char *name)
{
	Elf64_Shdr stubs;

	if (!elf_file_section(plan->elf, ".plt.sec", &stubs) &&
	    !elf_file_section(plan->elf, ".plt", &stubs))
		return 0;
	for (uint64_t at = 0; at < stubs.sh_size && !is_overdue(plan); at += WINDOW_BYTES)
		if (g_str_equal(see_through_stub(plan, stubs.sh_addr + at).name, name))
			return stubs.sh_addr + at;
	return 0;
}

/* A stripped jemalloc's slow path has no name, but nothing else in it calls this function. */
static void place_jemalloc_wait(struct plan *plan)
{
	struct entry_point stub = { .name = "pthread_mutex_lock",
				    .shape = { .action = CALL_LOCK_WAIT,
					       .allocator = ALLOCATOR_JEMALLOC } };

	FOR_EACH(const struct entry_point, entry, plan->traits->entry_points)
		if (entry->shape.action == CALL_LOCK_WAIT)
			return;
	stub.address = find_stub(plan, stub.name);
	plan->entry = &stub;
	if (stub.address)
		place_entry(plan);
	plan->entry = NULL;
}

GArray *placement_plan(struct object *object, bool return_probes_are_safe, unsigned *unplaced)
{
	const struct object_traits *traits = object_traits(object);
	const GArray *entries = traits->entry_points;
	AUTO(disassembler) *disassembler =
		entries->len ? disassembler_new(elf_file_header(object->elf)->e_machine, NULL)
			     : NULL;
	struct plan plan = {
		.elf = object->elf,
		.traits = traits,
		.disassembler = disassembler,
		/* A sanitizer records each call's return address, which a return probe replaces. */
		.return_probes_are_safe =
			return_probes_are_safe && !(traits->allocators & 1U << ALLOCATOR_SANITIZER),
		.has_gate_jumps = object->has_gate_jumps,
		.deadline_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) + MAX_CPU_NS,
		.sites = g_array_new(false, false, sizeof(struct probe_site)),
	};

	*unplaced = 0;
	for (guint i = 0; i < entries->len; i++) {
		plan.entry = &g_array_index(entries, struct entry_point, i);

		const bool is_placed =
			plan.entry->is_resolver
				? !plan.entry->has_unknown_choice
				: disassembler && !is_overdue(&plan) && place_entry(&plan);

		if (!is_placed && call_is_counted(plan.entry->shape.action))
			++*unplaced;
	}
	if (disassembler && return_probes_are_safe && is_allocator_library(traits) &&
	    traits->exported_malloc == ALLOCATOR_JEMALLOC)
		place_jemalloc_wait(&plan);
	return plan.sites;
}
