#include "memory/footprint/footprint.h"

#include "memory/footprint/cgroup.h"
#include "memory/footprint/descriptors.h"
#include "memory/footprint/sharing.h"

/* Each descriptor takes a system call, so a table of this size takes some milliseconds. */
#define MANY_DESCRIPTORS 4096

static enum memory_kind kind_of(const struct area *area)
{
	const enum memory_kind kind = kind_by_name(area->mapping.name);

	/* A private mapping of /dev/zero is plain anonymous memory. */
	return kind == MEMORY_SHARED && !area->mapping.shared ? MEMORY_ANONYMOUS : kind;
}

/* The list of mounts may be long, and is needed only if names leave shared memory unexplained. */
static bool may_map_tmpfs(const struct process_memory *memory)
{
	const struct smaps *smaps = &memory->smaps;
	uint64_t named_bytes = 0;

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++)
		if (memory_kind_is_shared(kind_of(area)))
			named_bytes += area->usage.rss_bytes - area->usage.anonymous_bytes;
	return memory->status.shared_bytes > named_bytes;
}

static void group_mappings(const struct process_memory *memory, struct memory_devices *devices,
			   struct memory_reading *reading)
{
	const struct smaps *smaps = &memory->smaps;
	const bool checks_devices = may_map_tmpfs(memory);
	struct grouping *grouping = grouping_new();
	uint64_t shared_file_bytes = 0;

	for (const struct area *area = smaps->areas; area < smaps->areas + smaps->count; area++) {
		const struct mapping *mapping = &area->mapping;
		struct memory_group figures = { .kind = kind_of(area),
						.bytes = area->usage.rss_bytes,
						.anonymous_bytes = area->usage.anonymous_bytes,
						.mapped_bytes = mapping->end - mapping->start };

		if (g_str_has_prefix(mapping->name, OWN_MAPPING_PREFIX))
			continue;
		if (figures.kind == MEMORY_FILE && checks_devices &&
		    memory_devices_contain(devices, mapping->device))
			figures.kind = MEMORY_TMPFS;
		if (figures.kind == MEMORY_FILE && mapping->shared)
			shared_file_bytes += figures.bytes;
		grouping_add(grouping, name_without_kind(mapping->name), &figures);
	}
	reading->mappings = grouping_finish(grouping);
	reading->shared_file_bytes = figure_of(shared_file_bytes);
}

void footprint_read(struct process_memory *memory, struct memory_reading *reading)
{
	struct memory_devices devices = { .pid = memory->request.pid };
	struct grouping *descriptors = grouping_new();

	if (memory->fd >= 0 && !memory->has_stopped) {
		reading->unjoined_threads = figure_of(memory->unjoined_threads);
		reading->unjoined_stack_bytes = figure_of(memory->unjoined_stack_bytes);
	}
	sharing_read(memory, reading);
	reading->minor_faults = figure_of(process_stat_field(memory->request.pid, STAT_FAULTS));
	group_mappings(memory, &devices, reading);
	if (!memory->request.skips_many_descriptors ||
	    memory->status.descriptor_slots <= MANY_DESCRIPTORS)
		reading->descriptor_bytes = descriptors_count(memory, &devices, descriptors);
	reading->descriptors = grouping_finish(descriptors);
	if (!is_measured(reading->descriptor_bytes))
		g_array_set_size(reading->descriptors, 0);
	reading->cgroup = cgroup_of_process(memory->request.pid);
	memory_devices_clear(&devices);
}
