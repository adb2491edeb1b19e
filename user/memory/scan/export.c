#include "memory/scan/export.h"

#include <inttypes.h>

#include "profile/schema.h"

struct exporter {
	const struct heap_scan *scan;
	const struct holder *holders;
	struct profile *profile;
	struct process *process;
	struct flat_table steps;  /* struct numbered: stack nodes, by their caller and location */
	struct flat_table places; /* struct numbered: locations, by their name */
	struct flat_table sites;  /* struct numbered, by their stack */
	struct flat_table kinds;  /* struct numbered, by their name */
	struct flat_table roots;  /* the same */
	struct flat_table wholes; /* struct numbered: holders, by scan_names_whole_root() */
};

struct numbered {
	uint64_t key;
	uint32_t number; /* an index plus 1 */
};

/* What is worked out for each holder. */
struct exported {
	uint32_t root;	     /* the first holder that has the name of its root */
	uint64_t root_bytes; /* of a root: all that it leads to */
	stack_id stack;
};

static char *type_name(const struct heap_scan *scan, struct block_type type)
{
	static const char *const shapes[] = {
		[SHAPE_DATA] = "data",
		[SHAPE_ZEROS] = "zeros",
		[SHAPE_TEXT] = "text",
		[SHAPE_ARRAY] = "array with pointers",
	};

	if (type.shape == SHAPE_PYTHON_CONTENTS)
		return g_strconcat("contents of ", scan_names_class_text(scan->names, type.class),
				   NULL);
	if (type.class)
		return g_strdup(scan_names_class_text(scan->names, type.class));
	if (type.shape == SHAPE_STRUCT)
		return g_strdup_printf("%" PRIu64 "-byte struct", type.size);
	return g_strdup(shapes[type.shape]);
}

/* ".member" or "+48": where the parent's blocks point to the holder's. NULL if that varies. */
static char *field_name(const struct exporter *exporter, const struct holder *holder)
{
	const struct holder *parent = &exporter->holders[holder->parent];
	const uint32_t class = parent->type.class;

	if (parent->parent == NO_HOLDER && holder->parent >= FIRST_NAMED_HOLDER)
		return scan_names_root_member(exporter->scan->names, parent->root_name);
	if (holder->offset == ANY_OFFSET)
		return NULL;
	return (class ? scan_names_member(exporter->scan->names, class, holder->offset) : NULL)
		       ?: g_strdup_printf("+%u", holder->offset);
}

static const char *keep(const struct exporter *exporter, char *text)
{
	const char *kept = profile_string(exporter->profile, text);

	g_free(text);
	return kept;
}

/* Names have no counts and no addresses of the process, so that two scans compare. */
static const char *step_name(const struct exporter *exporter, const struct holder *holder)
{
	g_autofree char *type = type_name(exporter->scan, holder->type);
	g_autofree char *field = field_name(exporter, holder);

	return keep(exporter, g_strjoin(" via ", type, field, NULL));
}

/* A block of no class is best known by the object that points to it. */
static const char *kind_name(const struct exporter *exporter, const struct holder *holder)
{
	const struct block_type owner = exporter->holders[holder->parent].type;
	g_autofree char *type = type_name(exporter->scan, holder->type);
	g_autofree char *field =
		owner.class && !holder->type.class ? field_name(exporter, holder) : NULL;

	if (!field)
		return profile_string(exporter->profile, type);
	return keep(exporter, g_strconcat(type, " via ",
					  scan_names_class_text(exporter->scan->names, owner.class),
					  field, NULL));
}

static struct frame root_frame(const struct exporter *exporter, uint32_t index, uint64_t bytes)
{
	static const char *const fixed[FIRST_NAMED_HOLDER] = {
		[HOLDER_LOST] = HOLDER_NAME_LOST,
		[HOLDER_UNSURE] = HOLDER_NAME_UNSURE,
		[HOLDER_MOVING] = HOLDER_NAME_MOVING,
		[HOLDER_UNNAMED] = "(any root)",
	};
	struct frame frame =
		index < FIRST_NAMED_HOLDER
			? (struct frame){ .function = fixed[index] }
			: scan_names_root_frame(exporter->scan->names,
						exporter->holders[index].root_name, bytes);

	frame.function = profile_string(exporter->profile, frame.function);
	frame.file = profile_string(exporter->profile, frame.file);
	return frame;
}

/* The locations have no module, since their names are not those of code at an address. */
static stack_id add_step(struct exporter *exporter, stack_id caller, struct frame frame)
{
	struct stacks *stacks = &exporter->profile->stacks;
	struct numbered unshared = { 0 };
	struct numbered *place = frame.file ? &unshared
					    : FLAT_ENSURE(&exporter->places, struct numbered,
							  (uintptr_t)frame.function);

	if (!place->number) {
		const struct location location = { NO_MODULE, 0, stacks->frames->len, 1 };

		g_array_append_val(stacks->frames, frame);
		place->number = g_array_append_val(stacks->locations, location)->len;
	}

	const struct stack_node node = { caller, place->number - 1 };
	struct numbered *step = FLAT_ENSURE(&exporter->steps, struct numbered,
					    (uint64_t)caller << 32 | place->number);

	step->number = step->number ?: g_array_append_val(stacks->nodes, node)->len;
	return step->number - 1;
}

static void add_to_group(GArray *groups, struct flat_table *index, const char *name,
			 const struct holder *holder)
{
	struct numbered *known = FLAT_ENSURE(index, struct numbered, (uintptr_t)name);

	known->number =
		known->number
			?: g_array_append_vals(groups, &(struct block_group){ .name = name }, 1)
				   ->len;

	struct block_group *group = &g_array_index(groups, struct block_group, known->number - 1);

	group->blocks += holder->blocks;
	group->bytes += holder->bytes;
	group->lost_blocks += holder->fate == FATE_LOST ? holder->blocks : 0;
	group->lost_bytes += holder->fate == FATE_LOST ? holder->bytes : 0;
}

static void add_to_site(struct exporter *exporter, stack_id stack, const struct holder *holder)
{
	GArray *sites = exporter->process->sites;
	struct numbered *known = FLAT_ENSURE(&exporter->sites, struct numbered, stack);
	const struct site empty = { .stack = stack,
				    .stack_complete = true,
				    .allocations = UNMEASURED,
				    .allocated_bytes = UNMEASURED,
				    .samples = UNMEASURED };

	known->number = known->number ?: g_array_append_val(sites, empty)->len;

	struct site *site = &g_array_index(sites, struct site, known->number - 1);

	site->live_blocks += holder->blocks;
	site->live_bytes += holder->bytes;
	site->lost_blocks = figure_of(holder->fate == FATE_LOST ? site->live_blocks : 0);
	site->lost_bytes = figure_of(holder->fate == FATE_LOST ? site->live_bytes : 0);
	site->unsure_blocks = figure_of(holder->fate == FATE_UNSURE ? site->live_blocks : 0);
	site->unsure_bytes = figure_of(holder->fate == FATE_UNSURE ? site->live_bytes : 0);
	histogram_merge(&site->sizes, &holder->sizes);
}

static const char *name_of_stack(const struct stacks *stacks, stack_id stack)
{
	/* Each location has one frame, of the same index. */
	return g_array_index(stacks->frames, struct frame,
			     g_array_index(stacks->nodes, struct stack_node, stack).location)
		.function;
}

static uint32_t first_of_root(struct exporter *exporter, uint32_t index)
{
	if (index < FIRST_NAMED_HOLDER)
		return index;

	struct numbered *first = FLAT_ENSURE(
		&exporter->wholes, struct numbered,
		scan_names_whole_root(exporter->scan->names, exporter->holders[index].root_name));

	first->number = first->number ?: index + 1;
	return first->number - 1;
}

static void add_holders(struct exporter *exporter)
{
	const guint count = exporter->scan->holders->len;
	struct scan_summary *summary = &exporter->process->scan;
	g_autofree struct exported *exported = g_new0(struct exported, count);

	for (guint i = 0; i < count; i++) {
		const struct holder *holder = &exporter->holders[i];

		exported[i].root = holder->parent == NO_HOLDER ? first_of_root(exporter, i)
							       : exported[holder->parent].root;
		exported[exported[i].root].root_bytes += holder->bytes;
	}
	for (guint i = 0; i < count; i++) {
		const struct holder *holder = &exporter->holders[i];
		struct exported *own = &exported[i];

		if (holder->parent == NO_HOLDER) {
			own->stack = own->root_bytes
					     ? add_step(exporter, NO_STACK,
							root_frame(exporter, i, own->root_bytes))
					     : exported[own->root].stack;
			continue;
		}
		own->stack = add_step(exporter, exported[holder->parent].stack,
				      (struct frame){ .function = step_name(exporter, holder) });
		add_to_site(exporter, own->stack, holder);
		add_to_group(summary->kinds, &exporter->kinds, kind_name(exporter, holder), holder);
		add_to_group(summary->holders, &exporter->roots,
			     name_of_stack(&exporter->profile->stacks, exported[own->root].stack),
			     holder);
	}
}

static uint64_t sum_over_fates(const uint64_t *figures)
{
	return figures[FATE_HELD] + figures[FATE_UNSURE] + figures[FATE_LOST];
}

void heap_scan_totals(const struct heap_scan *scan, struct scan_summary *summary)
{
	summary->blocks = figure_of(sum_over_fates(scan->blocks));
	summary->bytes = figure_of(sum_over_fates(scan->bytes));
	summary->lost_blocks = figure_of(scan->blocks[FATE_LOST]);
	summary->lost_bytes = figure_of(scan->bytes[FATE_LOST]);
	summary->unsure_blocks = figure_of(scan->blocks[FATE_UNSURE]);
	summary->unsure_bytes = figure_of(scan->bytes[FATE_UNSURE]);
	summary->doubt = scan->doubt;
	summary->runtime = scan->doubt == SCAN_DOUBT_RUNTIME ? scan->runtime : NULL;
	summary->was_still = scan->was_still;
}

static void set_totals(struct process *process, const struct heap_scan *scan)
{
	struct scan_summary *summary = &process->scan;
	struct totals *totals = &process->totals;

	for (const struct field *field = totals_fields; field->name; field++)
		field_set(field, totals, UNMEASURED);
	heap_scan_totals(scan, summary);
	totals->live_blocks = figure_or_zero(summary->blocks);
	totals->live_bytes = figure_or_zero(summary->bytes);
	totals->lost_blocks = summary->lost_blocks;
	totals->lost_bytes = summary->lost_bytes;
	summary->unparsed_bytes = figure_of(scan->unparsed_bytes);
	summary->sizes = histogram_copy(&scan->sizes);
}

DEFINE_LARGEST_FIRST(largest_first, struct block_group, bytes)

struct process *heap_scan_export(const struct heap_scan *scan, struct profile *profile)
{
	struct process *process = profile_add_process(profile);
	struct exporter exporter = { scan, (const struct holder *)scan->holders->data, profile,
				     .process = process };

	profile->engine = ENGINE_SCAN;
	profile->attached = profile->has_stacks = true;
	process->pid = scan->status.pid;
	process->parent_pid = scan->status.parent;
	process->name = profile_string(profile, scan->status.name);
	process->allocator = scan->allocator;
	process->origin = ORIGIN_ATTACH;
	set_totals(process, scan);
	add_holders(&exporter);
	scan_names_add_notices(scan->names, profile);
	g_array_sort(process->scan.kinds, largest_first);
	g_array_sort(process->scan.holders, largest_first);
	flat_clear(&exporter.steps);
	flat_clear(&exporter.places);
	flat_clear(&exporter.sites);
	flat_clear(&exporter.kinds);
	flat_clear(&exporter.roots);
	flat_clear(&exporter.wholes);
	return process;
}
