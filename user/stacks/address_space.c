#include "stacks/address_space.h"

#include "base/clock.h"
#include "base/flat_table.h"
#include "naming/perf_map.h"
#include "stacks/code_map.h"
#include "target/hotspot.h"
#include "unwind/go_rule.h"
#include "unwind/step.h"

#define PERF_MAP_INTERVAL_NS (10 * NS_PER_MS)
/* Renaming visits every point, and must stay a small share of the time. */
#define PERF_MAP_INTERVAL_NS_PER_POINT (2 * NS_PER_US)
#define SMALLEST_PAGE_BYTES 4096

/* Keys are addresses plus 1. */
struct mapped_point {
	uint64_t key;
	struct code_point point;
};

/* Kept when `points` is cleared, since no file's table could give a JIT point back. */
struct jit_point {
	uint64_t key;
	struct code_point point;
	const char *name;
};

/* The callers of a thread's C code, until the stack of that code has come. */
struct waiting_goroutine {
	uint64_t key; /* the thread's id */
	uint64_t slot;
	stack_id stack;
	bool is_complete;
};

struct address_space {
	struct stack_table *table;
	struct target_root *root;
	struct code_map *code;
	GArray *files;		  /* see file_uses.h */
	struct flat_table points; /* struct mapped_point */
	struct flat_table jit_points;
	struct go_process go;
	struct flat_table goroutines; /* struct waiting_goroutine */
	pid_t pid;
	struct code_mapping jvm; /* until the first JIT point, by when it has read its options */
	bool jit_skips_callers;	 /* its JIT code leaves the frame pointer alone */
	struct perf_map *perf_map;
	bool has_new_names;
	uint64_t perf_map_due_ns;
	uint64_t steady_until_ns; /* before this, the points are known to be right */
};

static struct address_space *space_new(struct stack_table *table, struct target_root *root,
				       pid_t pid, pid_t own_pid, struct code_map *code,
				       GArray *files)
{
	struct address_space *space = g_new(struct address_space, 1);

	*space = (struct address_space){ .table = table,
					 .root = target_root_ref(root),
					 .code = code,
					 .files = files,
					 .pid = pid,
					 .perf_map_due_ns = UINT64_MAX };
	space->perf_map = perf_map_new(space->root, own_pid);
	return space;
}

struct address_space *address_space_new(struct stack_table *table, struct target_root *root,
					pid_t pid, pid_t own_pid)
{
	return space_new(table, root, pid, own_pid, code_map_new(), file_uses_new());
}

struct address_space *address_space_fork(const struct address_space *parent, pid_t pid,
					 pid_t own_pid)
{
	return space_new(parent->table, parent->root, pid, own_pid, code_map_copy(parent->code),
			 file_uses_copy(parent->files));
}

void address_space_free(struct address_space *space)
{
	if (!space)
		return;
	address_space_name_jit_code(space);
	perf_map_free(space->perf_map);
	flat_clear(&space->goroutines);
	flat_clear(&space->jit_points);
	flat_clear(&space->points);
	code_map_free(space->code);
	g_array_unref(space->files);
	target_root_unref(space->root);
	g_free(space);
}

void address_space_map(struct address_space *space, uint64_t time_ns,
		       const struct code_mapping *mapping)
{
	code_map_announce(space->code, time_ns, mapping);
	file_uses_add(space->files, mapping);
	space->steady_until_ns = 0;
	if (mapping->object && object_is_jvm(mapping->object))
		space->jvm = *mapping;
	if (!space->go.code_bytes && mapping->object && mapping->object->elf &&
	    object_is_intact(mapping->object)) {
		space->go = go_process_of(mapping->object->elf);
		space->go.code += mapping->bias;
	}
}

struct go_process address_space_go(const struct address_space *space)
{
	return space->go;
}

GArray *address_space_files(const struct address_space *space)
{
	return space->files;
}

/* Moves a point to the function that the perf map now has at its address. */
static void update_jit_point(struct address_space *space, struct jit_point *jit)
{
	const char *name = perf_map_name(space->perf_map, jit->key - 1);

	if (!name || g_strcmp0(name, jit->name) == 0)
		return;

	struct mapped_point *stale = FLAT_FIND(&space->points, struct mapped_point, jit->key);

	if (stale)
		FLAT_REMOVE(&space->points, stale);
	/* Stacks that were taken before the name came get it too. */
	if (!jit->name && jit->point.location != NO_ROOM)
		stack_table_name_jit_point(space->table, jit->point.location, name);
	jit->name = name;
	jit->point = stack_table_jit_point(space->table, jit->key - 1, &jit->name,
					   space->jit_skips_callers);
}

void address_space_name_jit_code(struct address_space *space)
{
	if (!space->jit_points.count || !(perf_map_update(space->perf_map) || space->has_new_names))
		return;
	space->has_new_names = false;
	FLAT_EACH(&space->jit_points, struct jit_point, jit)
		update_jit_point(space, jit);
}

static struct code_point jit_point_at(struct address_space *space, uint64_t address)
{
	struct jit_point *jit = FLAT_FIND(&space->jit_points, struct jit_point, address + 1);

	if (jit)
		return jit->point;

	if (space->jvm.object)
		space->jit_skips_callers = !hotspot_keeps_frame_pointers(space->pid, &space->jvm);
	space->jvm.object = NULL;
	/* The perf map may still name older code at this address. */
	space->has_new_names |= perf_map_update(space->perf_map);

	struct jit_point added = { address + 1, .name = perf_map_name(space->perf_map, address) };

	added.point =
		stack_table_jit_point(space->table, address, &added.name, space->jit_skips_callers);
	if (added.point.location == NO_ROOM)
		return added.point;
	if (!space->jit_points.count)
		space->perf_map_due_ns = space->steady_until_ns = 0;
	return (*FLAT_ENSURE(&space->jit_points, struct jit_point, added.key) = added).point;
}

static void catch_up(struct address_space *space, uint64_t time_ns)
{
	if (code_map_advance(space->code, time_ns))
		flat_clear(&space->points);
	if (time_ns >= space->perf_map_due_ns) {
		address_space_name_jit_code(space);
		space->perf_map_due_ns = time_ns + PERF_MAP_INTERVAL_NS +
					 space->jit_points.count * PERF_MAP_INTERVAL_NS_PER_POINT;
	}
	space->steady_until_ns = MIN(code_map_next_change_ns(space->code), space->perf_map_due_ns);
}

static inline void advance(struct address_space *space, uint64_t time_ns)
{
	if (G_UNLIKELY(time_ns >= space->steady_until_ns))
		catch_up(space, time_ns);
}

static G_GNUC_NO_INLINE const struct code_point *add_point(struct address_space *space,
							   uint64_t address, bool must_be_mapped)
{
	static const struct code_point without_room = { .location = NO_ROOM };
	const struct code_mapping *mapping = code_map_find(space->code, address);

	if (!mapping && (must_be_mapped || address + 1 == 0))
		return NULL;

	const struct code_point point =
		mapping && mapping->object ? stack_table_file_point(space->table, mapping->object,
								    address - mapping->bias)
					   : jit_point_at(space, address);

	if (point.location == NO_ROOM)
		return &without_room;

	struct mapped_point *added = FLAT_ENSURE(&space->points, struct mapped_point, address + 1);

	added->point = point;
	return &added->point;
}

/* Valid until the next call. */
static inline const struct code_point *point_at(struct address_space *space, uint64_t address,
						bool must_be_mapped)
{
	const struct mapped_point *known =
		FLAT_FIND(&space->points, struct mapped_point, address + 1);

	return G_LIKELY(known) ? &known->point : add_point(space, address, must_be_mapped);
}

/* A blank page could not be read, so a null return address in it means nothing. */
static bool is_in_blank_page(const struct stack_copy *copy, uint64_t address)
{
	const uint64_t page = address & -SMALLEST_PAGE_BYTES;
	uint64_t word;

	for (uint64_t at = page; at < page + SMALLEST_PAGE_BYTES; at += sizeof(word))
		if (stack_read(copy, at, &word) && word)
			return false;
	return true;
}

struct unwinding {
	struct address_space *space;
	uint32_t *locations;
	size_t count;
	uint64_t top; /* the last sp that lay in the copy */
};

static inline bool is_on_copy(const struct stack_walk *walk)
{
	return walk->cursor.sp - walk->stack.address <= walk->stack.size;
}

static inline const struct unwind_rule *visit_frame(struct stack_walk *walk, void *context)
{
	struct unwinding *unwinding = context;
	/* Only the first address is beyond doubt: a wrong rule may lead anywhere. */
	const struct code_point *point =
		point_at(unwinding->space, walk->cursor.address, walk->depth > 0);

	if (G_UNLIKELY(!point))
		return NULL;
	if (G_LIKELY(is_on_copy(walk)))
		unwinding->top = walk->cursor.sp;
	unwinding->locations[unwinding->count] = point->location;
	unwinding->count += !(point->rule.flags & IS_HIDDEN);
	return &point->rule;
}

void address_space_set_goroutine(struct address_space *space, uint64_t time_ns, pid_t tid,
				 uint64_t slot, const struct registers *registers,
				 const struct stack_copy *copy)
{
	uint32_t locations[MAX_STACK_DEPTH];
	struct stack_walk walk = { .cursor = cursor_start(registers, TRACK_ALL), .stack = *copy };
	struct unwinding unwinding = { .space = space, .locations = locations };
	const struct unwind_rule rule = address_space_rule(space, time_ns, walk.cursor.address);
	enum step_result result = STEP_STUCK;

	if (!tid)
		return;
	if (rule.kind == RULE_GOROUTINE &&
	    step_to_goroutine(&walk.cursor, &rule, registers->sp, copy) == STEP_MOVED)
		result = stack_walk_run(&walk, visit_frame, &unwinding);
	*FLAT_ENSURE(&space->goroutines, struct waiting_goroutine, tid) =
		(struct waiting_goroutine){
			tid, slot, stack_table_intern(space->table, locations, unwinding.count),
			result == STEP_OUTERMOST && walk.rule->kind == RULE_OUTERMOST
		};
}

/* False if the walk has not ended at the call that the thread's goroutine made. */
static bool join_goroutine(const struct unwinding *unwinding, const struct stack_walk *walk,
			   pid_t tid, struct stack_ref *joined)
{
	struct address_space *space = unwinding->space;
	struct waiting_goroutine *found =
		FLAT_FIND(&space->goroutines, struct waiting_goroutine, tid);

	if (!found)
		return false;

	struct waiting_goroutine goroutine = *found;

	FLAT_REMOVE(&space->goroutines, found);
	if (!walk->rule || walk->rule->kind != RULE_GOROUTINE ||
	    goroutine_slot(&walk->cursor, walk->rule) != goroutine.slot)
		return false;
	for (size_t i = unwinding->count; i-- > 0;)
		goroutine.stack =
			stack_table_callee(space->table, goroutine.stack, unwinding->locations[i]);
	*joined = stack_ref_of(goroutine.stack, goroutine.is_complete);
	return true;
}

struct unwound address_space_unwind(struct address_space *space, uint64_t time_ns,
				    const struct registers *registers,
				    const struct stack_copy *copy, pid_t goroutine_tid)
{
	uint32_t locations[MAX_STACK_DEPTH];
	struct stack_walk walk = { .cursor = cursor_start(registers, TRACK_ALL), .stack = *copy };
	struct unwinding unwinding = { space, locations, 0, registers->sp };
	struct stack_ref stack;

	advance(space, time_ns);

	const enum step_result result = stack_walk_run(&walk, visit_frame, &unwinding);
	const uint64_t top = is_on_copy(&walk) ? walk.cursor.sp : unwinding.top;
	const bool is_cut = result == STEP_PAST_COPY;
	const bool is_complete = result == STEP_OUTERMOST &&
				 (walk.cursor.address + 1 != 0 ||
				  !is_in_blank_page(copy, walk.cursor.sp - sizeof(uint64_t)));

	if (!goroutine_tid || !join_goroutine(&unwinding, &walk, goroutine_tid, &stack))
		stack = stack_ref_of(stack_table_intern(space->table, locations, unwinding.count),
				     is_complete);
	return (struct unwound){
		.stack = stack,
		.top = top,
		/* A signal handler may have a stack of its own. */
		.wanted_more = is_cut && (is_on_copy(&walk) || !walk.cursor.signal_frame),
		.wanted_top = is_cut && walk.rule->kind == RULE_PLAIN
				      ? MAX(top, plain_cfa(&walk.cursor, walk.rule))
				      : top,
	};
}

struct unwind_rule address_space_rule(struct address_space *space, uint64_t time_ns,
				      uint64_t address)
{
	advance(space, time_ns);

	const struct code_point *point = point_at(space, address, true);

	return point ? point->rule : NO_RULE;
}

stack_id address_space_callee(struct address_space *space, uint64_t time_ns, stack_id caller,
			      uint64_t address)
{
	advance(space, time_ns);

	const struct code_point *point = point_at(space, address, true);

	return point && !(point->rule.flags & IS_HIDDEN)
		       ? stack_table_callee(space->table, caller, point->location)
		       : caller;
}
