#include "profile/schema.h"

#include "profile/names.h"

#define MASK(value)                                 \
	_Generic(value, struct figure               \
		 : UNMEASURED, struct signed_figure \
		 : UNMEASURED_SIGNED, default : 0)
/* Each table first defines RECORD as the struct that it describes. */
#define NAMED(key, kind, member, ...)                                                       \
	{                                                                                   \
		.name = (key), .type = FIELD_##kind, .offset = offsetof(RECORD, member),    \
		.size = sizeof(((RECORD *)0)->member), .mask = MASK(((RECORD *)0)->member), \
		__VA_ARGS__                                                                 \
	}
#define FIELD(kind, member, ...) NAMED(#member, kind, member, __VA_ARGS__)

/* clang-format off */
#define RECORD struct totals
const struct field totals_fields[] = {
	FIELD(FIGURE, allocations),
	FIELD(FIGURE, allocated_bytes),
	FIELD(FIGURE, frees),
	FIELD(FIGURE, freed_bytes),
	FIELD(FIGURE, failed),
	FIELD(FIGURE, unmatched_frees),
	FIELD(FIGURE, live_blocks),
	FIELD(FIGURE, live_bytes),
	FIELD(FIGURE, peak_bytes),
	FIELD(FIGURE, lost_blocks),
	FIELD(FIGURE, lost_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct mallinfo_figures
static const struct field mallinfo_fields[] = {
	FIELD(FIGURE, arena),
	FIELD(FIGURE, uordblks),
	FIELD(FIGURE, fordblks),
	FIELD(FIGURE, hblkhd),
	{ 0 },
};
#undef RECORD

#define RECORD struct ledger
static const struct field ledger_fields[] = {
	FIELD(FIGURE, heap_in_use),
	FIELD(FIGURE, heap_free),
	FIELD(FIGURE, anonymous),
	FIELD(FIGURE, stacks),
	FIELD(FIGURE, files),
	FIELD(FIGURE, shared),
	{ 0 },
};
#undef RECORD

#define RECORD struct heap_free_parts
static const struct field heap_free_fields[] = {
	FIELD(FIGURE, trimmable),
	FIELD(FIGURE, arena_tops),
	FIELD(FIGURE, pinned),
	{ 0 },
};
#undef RECORD

#define RECORD struct memory_group
static const struct field mapping_fields[] = {
	FIELD(CHARS, name),
	FIELD(ENUM, kind, .word = memory_kind_name),
	FIELD(FIGURE, count),
	NAMED("rss_bytes", FIGURE, bytes),
	FIELD(FIGURE, anonymous_bytes),
	FIELD(FIGURE, mapped_bytes),
	NAMED("added_rss_bytes", SIGNED, added_bytes),
	FIELD(SIGNED, added_mapped_bytes),
	{ 0 },
};

static const struct field descriptor_fields[] = {
	FIELD(CHARS, name),
	FIELD(ENUM, kind, .word = memory_kind_name),
	FIELD(FIGURE, count),
	FIELD(FIGURE, bytes),
	FIELD(SIGNED, added_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct cgroup_memory
static const struct field cgroup_fields[] = {
	FIELD(OPTIONAL_TEXT, path),
	FIELD(FIGURE, limit_bytes),
	FIELD(FIGURE, used_bytes),
	FIELD(FIGURE, anonymous_bytes),
	FIELD(FIGURE, shared_bytes),
	FIELD(FIGURE, page_cache_bytes),
	FIELD(FIGURE, kernel_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct footprint_growth
static const struct field footprint_growth_fields[] = {
	NAMED("pss_bytes_per_minute", FIGURE, pss_bytes),
	NAMED("copied_bytes_per_minute", FIGURE, copied_bytes),
	NAMED("shared_bytes_per_minute", FIGURE, shared_bytes),
	NAMED("file_bytes_per_minute", FIGURE, file_bytes),
	NAMED("descriptor_bytes_per_minute", FIGURE, descriptor_bytes),
	FIELD(FLAG, has_few_descriptor_readings),
	NAMED("unjoined_threads_per_minute", FIGURE, unjoined_threads),
	NAMED("cgroup_bytes_per_minute", FIGURE, cgroup_bytes),
	NAMED("seconds_until_limit", TIME, until_limit_ns),
	{ 0 },
};
#undef RECORD

#define RECORD struct memory_reading
static const struct field memory_fields[] = {
	NAMED("seconds", TIME, time_ns),
	FIELD(FIGURE, rss_bytes),
	FIELD(FIGURE, peak_rss_bytes),
	FIELD(FIGURE, swap_bytes),
	FIELD(FIGURE, huge_page_bytes),
	FIELD(FIGURE, lazy_free_bytes),
	FIELD(FIGURE, hugetlb_bytes),
	FIELD(FIGURE, tracer_bytes),
	FIELD(FIGURE, gate_bytes),
	FIELD(FIGURE, shared_file_bytes),
	FIELD(FIGURE, heap_resident_bytes),
	FIELD(FIGURE, arenas),
	FIELD(FIGURE, extra_arena_free_bytes),
	FIELD(FIGURE, most_arena_free_bytes),
	FIELD(ENUM, heap_obstacle, .word = heap_obstacle_name),
	FIELD(FLAG, exact),
	FIELD(FLAG, mallinfo_from_program),
	FIELD(STRUCT, mallinfo, .members = mallinfo_fields),
	FIELD(STRUCT, ledger, .members = ledger_fields),
	FIELD(STRUCT, heap_free_parts, .members = heap_free_fields),
	FIELD(FIGURE, pss_bytes),
	FIELD(FIGURE, private_bytes),
	FIELD(FIGURE, fork_shared_bytes),
	FIELD(FIGURE, minor_faults),
	FIELD(FIGURE, descriptor_bytes),
	FIELD(FIGURE, unjoined_threads),
	FIELD(FIGURE, unjoined_stack_bytes),
	FIELD(STRUCT, cgroup, .members = cgroup_fields),
	FIELD(ARRAY, mappings, .members = mapping_fields),
	FIELD(ARRAY, descriptors, .members = descriptor_fields),
	{ 0 },
};
#undef RECORD

#define RECORD struct timeline_sample
static const struct field timeline_fields[] = {
	NAMED("seconds", TIME, time_ns),
	FIELD(FIGURE, live_blocks),
	FIELD(FIGURE, live_bytes),
	FIELD(FIGURE, rss_bytes),
	FIELD(FIGURE, allocations),
	FIELD(FIGURE, allocated_bytes),
	FIELD(FIGURE, frees),
	FIELD(FIGURE, freed_bytes),
	FIELD(FIGURE, given_back_calls),
	FIELD(FIGURE, given_back_bytes),
	FIELD(STRUCT, mallinfo, .members = mallinfo_fields),
	FIELD(STRUCT, ledger, .members = ledger_fields),
	FIELD(FIGURE, gate_bytes),
	FIELD(FIGURE, shared_file_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct thread_totals
static const struct field thread_fields[] = {
	FIELD(NUMBER, tid),
	FIELD(CHARS, name),
	FIELD(FIGURE, allocations),
	FIELD(FIGURE, allocated_bytes),
	FIELD(FIGURE, frees),
	FIELD(FIGURE, freed_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct spread
const struct field spread_fields[] = {
	FIELD(FIGURE, sum),
	FIELD(FIGURE, min),
	FIELD(FIGURE, max),
	{ 0 },
};
#undef RECORD

#define RECORD struct region
static const struct field region_fields[] = {
	FIELD(CHARS, name),
	FIELD(FIGURE, passes),
	FIELD(STRUCT, allocations, .members = spread_fields),
	FIELD(STRUCT, allocated_bytes, .members = spread_fields),
	FIELD(STRUCT, frees, .members = spread_fields),
	FIELD(STRUCT, freed_bytes, .members = spread_fields),
	FIELD(STRUCT, peak_bytes, .members = spread_fields),
	FIELD(HISTOGRAM, sizes),
	{ 0 },
};
#undef RECORD

#define RECORD struct site
const struct field site_fields[] = {
	FIELD(STACK, stack),
	FIELD(FLAG, stack_complete),
	NAMED("allocation_function", ENUM, function, .word = allocation_function_name),
	FIELD(FIGURE, allocations),
	FIELD(FIGURE, allocated_bytes),
	FIELD(FIGURE, live_blocks),
	FIELD(FIGURE, live_bytes),
	FIELD(FIGURE, lost_blocks),
	FIELD(FIGURE, lost_bytes),
FIELD(FIGURE, unsure_blocks),
FIELD(FIGURE, unsure_bytes),
FIELD(OPTIONAL_TEXT, holder),
FIELD(FIGURE, bytes_at_peak),
	FIELD(FIGURE, temporary),
	FIELD(FIGURE, samples),
	FIELD(FIGURE, allocations_margin),
	FIELD(FIGURE, live_blocks_margin),
	FIELD(FIGURE, pinned_bytes),
	NAMED("oldest_live_seconds", TIME, oldest_live_ns),
	FIELD(ENUM, trend, .word = trend_name),
	FIELD(SIGNED, growth_bytes_per_minute),
	NAMED("level_since_seconds", TIME, level_since_ns),
	FIELD(HISTOGRAM, sizes),
	NAMED("lifetimes_ns", HISTOGRAM, lifetimes),
	{ 0 },
};
#undef RECORD

#define RECORD struct region_site
static const struct field region_site_fields[] = {
	FIELD(STACK, stack),
	FIELD(NUMBER, region),
	FIELD(FIGURE, allocations),
	FIELD(FIGURE, allocated_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct map_site
static const struct field map_site_fields[] = {
	FIELD(STACK, stack),
	FIELD(FLAG, stack_complete),
	FIELD(FIGURE, calls),
	FIELD(FIGURE, mapped_bytes),
	FIELD(FIGURE, live_bytes),
	FIELD(ENUM, trend, .word = trend_name),
	FIELD(SIGNED, growth_bytes_per_minute),
	{ 0 },
};
#undef RECORD

#define RECORD struct wait_site
static const struct field wait_site_fields[] = {
	FIELD(STACK, stack),
	FIELD(FLAG, stack_complete),
	FIELD(NUMBER, tid),
	FIELD(FIGURE, waits),
	NAMED("wait_seconds", TIME, wait_ns),
	{ 0 },
};
#undef RECORD

#define RECORD struct wait_sample
static const struct field wait_sample_fields[] = {
	FIELD(STACK, stack),
	NAMED("seconds", TIME, time_ns),
	NAMED("wait_seconds", TIME, wait_ns),
	FIELD(FIGURE, size),
	FIELD(NUMBER, tid),
	FIELD(NUMBER, action),
	FIELD(NUMBER, percent),
	{ 0 },
};
#undef RECORD

#define RECORD struct lock_waits
static const struct field lock_wait_fields[] = {
	FIELD(FIGURE, waits),
	NAMED("wait_seconds", TIME, wait_ns),
	NAMED("lengths_ns", HISTOGRAM, lengths),
	FIELD(ARRAY, sites, .members = wait_site_fields),
	FIELD(ARRAY, samples, .members = wait_sample_fields),
	{ 0 },
};
#undef RECORD

#define RECORD struct block_group
const struct field block_group_fields[] = {
	FIELD(TEXT, name),
	FIELD(FIGURE, blocks),
	FIELD(FIGURE, bytes),
	FIELD(FIGURE, lost_blocks),
	FIELD(FIGURE, lost_bytes),
	{ 0 },
};
#undef RECORD

#define RECORD struct scan_summary
const struct field scan_fields[] = {
	FIELD(FIGURE, blocks),
	FIELD(FIGURE, bytes),
	FIELD(FIGURE, lost_blocks),
	FIELD(FIGURE, lost_bytes),
	FIELD(FIGURE, unsure_blocks),
	FIELD(FIGURE, unsure_bytes),
	NAMED("unsure_reason", ENUM, doubt, .word = scan_doubt_name),
	FIELD(OPTIONAL_TEXT, runtime),
	FIELD(FIGURE, unparsed_bytes),
	FIELD(FLAG, was_still),
	FIELD(HISTOGRAM, sizes),
	FIELD(ARRAY, kinds, .members = block_group_fields),
	FIELD(ARRAY, holders, .members = block_group_fields),
	{ 0 },
};
#undef RECORD

#define RECORD struct growth
static const struct field growth_fields[] = {
	FIELD(ENUM, trend, .word = trend_name),
	FIELD(ENUM, doubt, .word = doubt_name),
	FIELD(FIGURE, bytes_per_minute),
	FIELD(FIGURE, filling_bytes_per_minute),
	FIELD(FIGURE, rss_bytes_per_minute),
	FIELD(FIGURE, smallest_leak_bytes_per_minute),
	NAMED("suggested_trace_seconds", TIME, suggested_trace_ns),
	FIELD(FLAG, freed_at_exit),
	{ 0 },
};
#undef RECORD

#define RECORD struct process
static const struct field histogram_fields[] = {
	NAMED("allocation", HISTOGRAM, allocation_sizes),
	NAMED("free", HISTOGRAM, free_sizes),
	{ 0 },
};

const struct field process_fields[] = {
	FIELD(NUMBER, pid),
	FIELD(NUMBER, parent_pid),
	FIELD(TEXT, name),
	FIELD(TEXT, command),
	FIELD(ENUM, allocator, .word = allocator_name),
	FIELD(OPTIONAL_TEXT, untraced_reason),
	FIELD(ENUM, origin, .word = origin_name),
	FIELD(ENUM, ending, .word = ending_name),
	FIELD(NUMBER, end_code),
	NAMED("start_seconds", TIME, start_ns),
	NAMED("end_seconds", TIME, end_ns),
	FIELD(STRUCT, totals, .members = totals_fields),
	{ .name = "histograms", .type = FIELD_STRUCT, .members = histogram_fields },
	NAMED("peak_seconds", TIME, peak_ns),
	FIELD(FIGURE, unmatched_bytes),
	FIELD(SIGNED, net_growth_bytes),
	FIELD(SIGNED, net_growth_bytes_per_minute),
	FIELD(STRUCT, growth, .members = growth_fields),
	NAMED("overhead_seconds", TIME, overhead_ns),
	FIELD(FIGURE, given_back_calls),
	FIELD(FIGURE, given_back_bytes),
	FIELD(STRUCT, memory, .members = memory_fields),
	FIELD(STRUCT, footprint_growth, .members = footprint_growth_fields),
	FIELD(STRUCT, scan, .members = scan_fields),
	FIELD(STRUCT, lock_waits, .members = lock_wait_fields),
	FIELD(ARRAY, timeline, .members = timeline_fields),
	FIELD(ARRAY, threads, .members = thread_fields),
	FIELD(ARRAY, regions, .members = region_fields),
	FIELD(ARRAY, region_sites, .members = region_site_fields),
	FIELD(ARRAY, map_sites, .members = map_site_fields),
	FIELD(ARRAY, sites, .members = site_fields),
	{ 0 },
};
#undef RECORD

#define RECORD struct module
static const struct field module_fields[] = {
	FIELD(TEXT, path),
	FIELD(OPTIONAL_TEXT, build_id),
	FIELD(OPTIONAL_TEXT, soname),
	{ 0 },
};
#undef RECORD

#define RECORD struct frame
static const struct field frame_fields[] = {
	FIELD(OPTIONAL_TEXT, function),
	FIELD(OPTIONAL_TEXT, file),
	FIELD(NUMBER, line),
	FIELD(NUMBER, language),
	{ 0 },
};
#undef RECORD

#define RECORD struct location
static const struct field location_fields[] = {
	FIELD(INDEX, module),
	FIELD(INDEX, address),
	FIELD(INDEX, first_frame),
	FIELD(NUMBER, frame_count),
	{ 0 },
};
#undef RECORD

#define RECORD struct stack_node
static const struct field node_fields[] = {
	FIELD(INDEX, caller),
	FIELD(NUMBER, location),
	{ 0 },
};
#undef RECORD

#define RECORD struct stacks
static const struct field stacks_fields[] = {
	FIELD(ARRAY, modules, .members = module_fields),
	FIELD(ARRAY, frames, .members = frame_fields),
	FIELD(ARRAY, locations, .members = location_fields),
	FIELD(ARRAY, nodes, .members = node_fields),
	{ 0 },
};
#undef RECORD

#define RECORD struct profile
const struct field profile_fields[] = {
	FIELD(ENUM, engine, .word = engine_name),
	FIELD(FLAG, attached),
	FIELD(FLAG, injected),
	FIELD(FLAG, has_stacks),
	FIELD(FIGURE, sample_bytes),
	FIELD(FLAG, totals_estimated),
	FIELD(FLAG, peak_approximate),
	NAMED("start_unix_seconds", TIME, start_unix_ns),
	NAMED("duration_seconds", TIME, duration_ns),
	FIELD(ENUM, stop_reason, .word = stop_reason_name),
	FIELD(FIGURE, overhead_percent),
	NAMED("tracer_cpu_seconds", TIME, tracer_cpu_ns),
	FIELD(FIGURE, kernel_map_bytes),
	FIELD(STRUCT, stacks, .members = stacks_fields),
	{ 0 },
};
#undef RECORD

/* clang-format on */

struct process process_as_written(const struct process *process)
{
	struct process copy = *process;

	for (const struct field *field = totals_fields; copy.untraced_reason && field->name;
	     field++)
		field_set(field, &copy.totals, UNMEASURED);
	return copy;
}

/* UNMEASURED is the largest figure, so a peak that is unknown anywhere stays unknown. */
void fields_add(const struct field *fields, void *into, const void *from)
{
	for (; fields->name; fields++) {
		const uint64_t so_far = field_get(fields, into);
		const uint64_t next = field_get(fields, from);

		field_set(fields, into,
			  g_str_has_prefix(fields->name, "peak") ? MAX(so_far, next)
								 : raw_add(so_far, next));
	}
}

const struct field *field_find(const struct field *fields, const char *name)
{
	for (; fields->name; fields++)
		if (g_str_equal(fields->name, name))
			return fields;
	return NULL;
}

uint64_t field_get(const struct field *field, const void *record)
{
	const void *at = field_in(field, record);

	switch (field->size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)at;
	case sizeof(uint16_t):
		return *(const uint16_t *)at;
	case sizeof(uint32_t):
		return *(const uint32_t *)at;
	default:
		return *(const uint64_t *)at ^ field->mask;
	}
}
