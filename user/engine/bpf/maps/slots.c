#include "engine/bpf/maps/slots.h"

#include <errno.h>
#include <sys/mman.h>

#include "target/process.h"

/*
 * Before glibc 2.36, `ld.so CMD` drops its own arguments, and so starts CMD above where the kernel
 * started the stack. The auxiliary vector makes this much readable.
 */
#define MAIN_STACK_SLACK_BYTES 128

struct slots {
	struct programs *programs;
	struct live_table *blocks;
	GPtrArray *all;	   /* struct slot *, by index */
	GPtrArray *free;   /* the slots that are not in use */
	GPtrArray *spares; /* the slots that are on offer or claimed */
};

static struct error *add_chunk(struct slots *slots)
{
	const uint32_t count = slots->programs->sizes.chunk_slots;
	const uint32_t index = slots->all->len / count;
	AUTO_CLOSE int chunk = programs_create_chunk(slots->programs);
	struct image_counts *counts = NULL;

	if (chunk >= 0 && map_put(slots->programs->image_chunks, &index, &chunk))
		counts = map_array(chunk, count * sizeof(*counts));
	if (!counts)
		return error_errno(errno, "cannot make room for more than %u processes",
				   slots->all->len);
	for (size_t i = 0; i < count; i++) {
		struct slot *slot = g_new0(struct slot, 1);

		slot->index = slots->all->len;
		slot->counts = &counts[i];
		g_ptr_array_add(slots->all, slot);
		g_ptr_array_add(slots->free, slot);
	}
	return NULL;
}

struct error *slots_new(struct programs *programs, struct live_table *blocks, struct slots **out)
{
	*out = g_new0(struct slots, 1);
	(*out)->programs = programs;
	(*out)->blocks = blocks;
	(*out)->all = g_ptr_array_new_with_free_func(g_free);
	(*out)->free = g_ptr_array_new();
	(*out)->spares = g_ptr_array_new();
	return add_chunk(*out);
}

void slots_free(struct slots *slots)
{
	if (!slots)
		return;

	const uint32_t count = slots->programs->sizes.chunk_slots;

	for (guint i = 0; i < slots->all->len; i += count)
		munmap((void *)((struct slot *)slots->all->pdata[i])->counts,
		       count * sizeof(struct image_counts));
	g_ptr_array_unref(slots->spares);
	g_ptr_array_unref(slots->free);
	g_ptr_array_unref(slots->all);
	g_free(slots);
}

/* A new entry, or else one that no slot needs any more. MAX_NAMESPACES if there is none. */
static uint32_t vacant_namespace(const struct slots *slots)
{
	bool is_used[MAX_NAMESPACES] = { false };
	uint32_t index = 0;

	for (guint i = 0; i < slots->all->len; i++) {
		const struct slot *slot = slots->all->pdata[i];

		if (slot->counts->tag && slot->counts->process.pid)
			is_used[slot->counts->process.namespace_index] = true;
	}
	while (index < slots->programs->control->namespace_count && is_used[index])
		index++;
	return index;
}

/* A probe can learn a task's pid only in the task's own namespace, so `control` lists each one. */
static struct error *find_namespace(struct slots *slots, pid_t pid, uint32_t *index)
{
	volatile struct control *control = slots->programs->control;
	const struct namespace_id id = process_pid_namespace(pid);

	if (!id.inode && process_pid_namespace(getpid()).inode)
		return error_errno(ESRCH, "cannot read the namespace of pid %d", pid);
	for (*index = 0; *index < control->namespace_count; ++*index)
		if (control->namespaces[*index].inode == id.inode)
			return NULL;
	*index = vacant_namespace(slots);
	if (*index == MAX_NAMESPACES)
		return error_new("the target has more than %d pid namespaces", MAX_NAMESPACES);
	control->namespaces[*index].device = id.kernel_device;
	control->namespaces[*index].inode = id.inode;
	control->namespace_count = MAX(control->namespace_count, *index + 1);
	return NULL;
}

struct error *slots_take(struct slots *slots, struct slot **out)
{
	if (!slots->free->len)
		TRY(add_chunk(slots));

	const uint16_t tag = live_table_take_tag(slots->blocks);

	if (!tag)
		return error_new("too many images have ended at once");

	struct slot *slot = *out = g_ptr_array_steal_index(slots->free, slots->free->len - 1);

	*slot = (struct slot){ .index = slot->index, .counts = slot->counts };
	memset((void *)slot->counts, 0, sizeof(*slot->counts));
	slot->counts->tag = tag;
	return NULL;
}

struct error *slots_introduce(struct slots *slots, struct slot *slot, pid_t pid)
{
	struct process_status status;
	struct process_key key;

	TRY(process_read_status(pid, &status));
	TRY(find_namespace(slots, pid, &key.namespace_index));
	key.pid = status.own_pid;
	slot->counts->process = key;
	slot->counts->main_stack_top =
		process_stat_field(process_live_thread(pid), STAT_STACK_START) +
		MAIN_STACK_SLACK_BYTES;
	return NULL;
}

struct error *slots_bind(struct slots *slots, const struct slot *slot)
{
	const struct process_key key = slot->counts->process;
	const struct slot_ref ref = { slot->index, slot->counts->tag };

	if (!map_put(slots->programs->processes, &key, &ref))
		return error_errno(errno, "cannot make room for another process");
	return NULL;
}

static uint64_t sum_of(const volatile __u64 *bins)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < SIZE_BINS; i++)
		sum += bins[i];
	return sum;
}

void slots_release(struct slots *slots, struct slot *slot, bool lives_on)
{
	const struct process_key key = slot->counts->process;
	struct slot_ref bound;

	if (!lives_on && map_get(slots->programs->processes, &key, &bound) &&
	    bound.slot == slot->index)
		map_delete(slots->programs->processes, &key);
	live_table_retire_tag(slots->blocks, slot->counts->tag,
			      sum_of(slot->counts->allocation_bins) -
				      sum_of(slot->counts->free_bins));
	slot->counts->tag = 0;
	slot->image = NULL;
	g_ptr_array_add(slots->free, slot);
}

/* Without a spare, a new image's calls are counted as lost. */
void slots_offer_spares(struct slots *slots)
{
	while (slots->spares->len < slots->programs->sizes.spare_slots) {
		struct slot *slot = NULL;

		error_log_debug(slots_take(slots, &slot));
		if (!slot)
			return;
		slot->counts->use = SLOT_SPARE;
		slot->counts->is_counting = true;
		if (!map_put(slots->programs->spare_slots, NULL, &slot->index)) {
			slots_release(slots, slot, false);
			return;
		}
		g_ptr_array_add(slots->spares, slot);
	}
}

void slots_set_counting(struct slots *slots, bool is_counting)
{
	for (guint i = 0; i < slots->all->len; i++)
		((struct slot *)slots->all->pdata[i])->counts->is_counting = is_counting;
}

struct slot *slots_take_claimed(struct slots *slots, uint32_t index, uint16_t tag)
{
	struct slot *slot = slots->all->pdata[index];

	if (slot->counts->tag != tag || !g_ptr_array_remove_fast(slots->spares, slot))
		return NULL;
	slot->counts->use = SLOT_OF_IMAGE;
	slots_offer_spares(slots);
	return slot;
}

unsigned slots_void_claims(struct slots *slots)
{
	unsigned count = 0;

	for (guint i = slots->spares->len; i--;) {
		if (((struct slot *)slots->spares->pdata[i])->counts->use == SLOT_CLAIMED) {
			slots_release(slots, g_ptr_array_steal_index_fast(slots->spares, i), false);
			count++;
		}
	}
	if (count)
		slots_offer_spares(slots);
	return count;
}

struct slot *slots_at(const struct slots *slots, uint32_t index)
{
	struct slot *slot = index < slots->all->len ? slots->all->pdata[index] : NULL;

	return slot && slot->image ? slot : NULL;
}

uint64_t slots_added_bytes(const struct slots *slots)
{
	return (slots->all->len - slots->programs->sizes.chunk_slots) * sizeof(struct image_counts);
}

void slot_read_counts(const struct slot *slot, struct process *process)
{
	const volatile struct image_counts *counts = slot->counts;
	struct totals *totals = &process->totals;

	/* Frees first: while the target runs, that keeps what is live from looking negative. */
	totals->freed_bytes = counts->freed_bytes;
	totals->allocated_bytes = counts->allocated_bytes;
	totals->frees = histogram_set(&process->free_sizes, (const __u64 *)counts->free_bins);
	totals->allocations =
		histogram_set(&process->allocation_sizes, (const __u64 *)counts->allocation_bins);
	totals->live_blocks = totals->allocations - totals->frees;
	totals->live_bytes = totals->allocated_bytes - totals->freed_bytes;
	totals->peak_bytes = MAX((uint64_t)counts->peak_bytes, totals->live_bytes);
	totals->failed = counts->failed;
	totals->unmatched_frees = figure_of(counts->unmatched_frees);
	process->unmatched_bytes =
		counts->unmatched_unsized ? NOT_MEASURED : figure_of(counts->unmatched_bytes);
}
