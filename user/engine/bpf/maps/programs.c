#include "engine/bpf/maps/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <math.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/embed.h"
#include "base/units.h"
#include "engine/bpf/maps/features.h"

EMBED(fetching_object, "bpf/heaptap-fetching.o");
EMBED(plain_object, "bpf/heaptap-plain.o");

#define WAKE_BYTES (512 * KIB)

DEFINE_AUTO(programs, programs_free)

int programs_create_chunk(const struct programs *programs)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);

	return bpf_map_create(BPF_MAP_TYPE_ARRAY, "heaptap_images", sizeof(__u32),
			      sizeof(struct image_counts), programs->sizes.chunk_slots, &options);
}

static uint32_t hash_flags(const struct programs *programs)
{
	return programs->sizes.hashes_are_lazy ? BPF_F_NO_PREALLOC : 0;
}

int programs_create_tier(const struct programs *programs, uint32_t capacity)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = hash_flags(programs));

	return bpf_map_create(BPF_MAP_TYPE_HASH, "heaptap_blocks", sizeof(__u64), sizeof(__u64),
			      capacity, &options);
}

static struct bpf_map *map_named(const struct lane *lane, const char *name)
{
	return bpf_object__find_map_by_name(lane->object, name);
}

static int program_named(const struct lane *lane, const char *name)
{
	return bpf_program__fd(bpf_object__find_program_by_name(lane->object, name));
}

static struct error *open_lane(const struct programs *programs, struct lane *lane)
{
	const bool fetching = programs->sizes.has_buckets;
	const char *start = fetching ? fetching_object : plain_object;
	const char *end = fetching ? fetching_object_end : plain_object_end;
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "heaptap");
	size_t size;

	lane->object = bpf_object__open_mem(start, end - start, &options);
	if (!lane->object)
		return error_errno(errno, "cannot read the BPF programs");
	memcpy((void *)bpf_map__initial_value(map_named(lane, ".rodata"), &size),
	       &programs->settings, sizeof(programs->settings));
	return NULL;
}

static struct error *load_error(int cause)
{
	return error_hint(error_errno(cause, "cannot load the BPF programs"),
			  cause == ENOMEM
				  ? "try a lower --max-memory"
				  : "see 'heaptap doctor'; HEAPTAP_DEBUG=1 shows the kernel's log");
}

static struct error *load_lane(struct lane *lane)
{
	const int result = bpf_object__load(lane->object);

	if (result)
		return load_error(-result);
	lane->program = program_named(lane, "on_site");
	lane->sites = bpf_map__fd(map_named(lane, "sites"));
	return NULL;
}

static struct error *load_first_lane(struct programs *programs)
{
	const struct map_sizes *sizes = &programs->sizes;
	struct lane *lane = &programs->lanes[0];
	/* A map of maps is made from an example of what it will hold. */
	AUTO_CLOSE int chunk = programs_create_chunk(programs);
	AUTO_CLOSE int tier = programs_create_tier(programs, 1);

	if (chunk < 0 || tier < 0)
		return load_error(chunk < 0 ? -chunk : -tier);
	TRY(open_lane(programs, lane));
	bpf_map__set_max_entries(map_named(lane, "ring"), sizes->ring_bytes);
	bpf_map__set_max_entries(map_named(lane, "buckets"), sizes->buckets);
	bpf_map__set_max_entries(map_named(lane, "stack_extents"), sizes->stack_extents);
	bpf_map__set_max_entries(map_named(lane, "threads"), sizes->threads);
	bpf_map__set_max_entries(map_named(lane, "processes"), sizes->processes);
	bpf_map__set_max_entries(map_named(lane, "image_chunks"), MAX_SLOTS / sizes->chunk_slots);
	bpf_map__set_max_entries(map_named(lane, "spare_slots"), sizes->spare_slots);
	bpf_map__set_map_flags(map_named(lane, "threads"), hash_flags(programs));
	bpf_map__set_map_flags(map_named(lane, "processes"), hash_flags(programs));
	bpf_map__set_inner_map_fd(map_named(lane, "image_chunks"), chunk);
	bpf_map__set_inner_map_fd(map_named(lane, "tiers"), tier);
	return load_lane(lane);
}

static struct error *load_further_lane(const struct programs *programs, struct lane *lane)
{
	struct bpf_program *program;
	struct bpf_map *map;

	TRY(open_lane(programs, lane));
	bpf_object__for_each_program(program, lane->object)
		bpf_program__set_autoload(program,
					  g_str_equal(bpf_program__name(program), "on_site"));
	bpf_object__for_each_map(map, lane->object) {
		const char *name = bpf_map__name(map);

		if (!bpf_map__is_internal(map) && !g_str_equal(name, "sites") &&
		    bpf_map__reuse_fd(map, bpf_map__fd(map_named(&programs->lanes[0], name))))
			return error_errno(errno, "cannot share the BPF map %s", name);
	}
	return load_lane(lane);
}

struct error *programs_lane(struct programs *programs, unsigned index, const struct lane **lane)
{
	struct lane *wanted = &programs->lanes[index];
	struct error *error = wanted->object ? NULL : load_further_lane(programs, wanted);

	if (error)
		g_clear_pointer(&wanted->object, bpf_object__close);
	*lane = wanted;
	return error;
}

static struct error *find_maps(struct programs *programs)
{
	const struct lane *lane = &programs->lanes[0];

	programs->return_program = program_named(lane, "on_return");
	programs->ring = bpf_map__fd(map_named(lane, "ring"));
	programs->processes = bpf_map__fd(map_named(lane, "processes"));
	programs->threads = bpf_map__fd(map_named(lane, "threads"));
	programs->image_chunks = bpf_map__fd(map_named(lane, "image_chunks"));
	programs->tiers = bpf_map__fd(map_named(lane, "tiers"));
	programs->spare_slots = bpf_map__fd(map_named(lane, "spare_slots"));
	programs->task_events = bpf_map__fd(map_named(lane, "task_events"));
	programs->standby_calls = bpf_map__fd(map_named(lane, "standby_calls"));
	programs->seize_requests = bpf_map__fd(map_named(lane, "seize_requests"));
	programs->control =
		map_array(bpf_map__fd(map_named(lane, "control")), sizeof(struct control));
	programs->buckets = map_array(bpf_map__fd(map_named(lane, "buckets")),
				      programs->sizes.buckets * sizeof(struct bucket));
	programs->stack_extents =
		map_array(bpf_map__fd(map_named(lane, "stack_extents")),
			  programs->sizes.stack_extents * sizeof(struct stack_extent));
	if (!programs->control || !programs->buckets || !programs->stack_extents)
		return error_errno(errno, "cannot map the BPF maps");
	return NULL;
}

struct error *programs_attach(struct programs *programs, const char *name)
{
	const struct bpf_program *program =
		bpf_object__find_program_by_name(programs->lanes[0].object, name);
	struct bpf_link *link = bpf_program__attach(program);

	if (!link)
		return error_errno(errno, "cannot attach to %s",
				   bpf_program__section_name(program));
	programs->links = g_slist_prepend(programs->links, link);
	return NULL;
}

/* A probe cannot take a logarithm, so it picks from the exponential distribution's quantiles. */
static void fill_sample_gaps(volatile struct control *control, uint64_t sample_bytes)
{
	for (size_t i = 0; i < SAMPLE_GAPS; i++)
		control->sample_gaps[i] =
			(__u64)MIN(ceil(-log((i + 0.5) / SAMPLE_GAPS) * sample_bytes), 0x1p62);
}

struct error *programs_load(uint64_t max_memory_bytes, const struct profile *profile,
			    struct programs **out)
{
	const bool has_stacks = profile->has_stacks;
	const uint64_t sample_bytes = profile->sample_bytes;
	AUTO(programs) *programs = g_new0(struct programs, 1);
	struct map_sizes *sizes = &programs->sizes;

	sizes->has_buckets = feature_fetching_atomics();
	sizes->rate_adapts = profile->injected && !sample_bytes;
	sizes->hashes_are_lazy = feature_lazy_hash_maps();
	map_calls_resist_preemption(
		!sizes->hashes_are_lazy); /* lazy hash maps came with Linux 6.1 */
	TRY(map_sizes_plan(sizes, max_memory_bytes, has_stacks));
	programs->settings = (struct probe_settings){
		.stack_room_bytes = has_stacks ? sizes->ring_bytes / 4 * 3 : 0,
		.wake_bytes = MIN(WAKE_BYTES, sizes->ring_bytes / 16),
		.crowded_bytes = sizes->ring_bytes / 8 * 7,
		.chunk_bits = g_bit_storage(sizes->chunk_slots) - 1,
		.bucket_mask = sizes->buckets - 1,
		.extent_mask = sizes->stack_extents - 1,
		.samples = sample_bytes > 0,
		.probes_gate = profile->injected,
		/* Older kernels need no tail call, and on arm64 refuse one beside other calls. */
		.may_tail_call = sizes->hashes_are_lazy,
	};
	TRY(load_first_lane(programs));
	TRY(find_maps(programs));
	/* Before on_exit, which forgets the thread. Linux before 6.16 refuses this program. */
	error_log_debug(programs_attach(programs, "on_last_exit"));
	TRY(programs_attach(programs, "on_exit"));
	TRY(programs_attach(programs, "on_exec"));
	TRY(programs_attach(programs, "on_new_task"));
	if (sample_bytes)
		fill_sample_gaps(programs->control, sample_bytes);
	*out = g_steal_pointer(&programs);
	return NULL;
}

static void unmap(volatile void *memory, size_t bytes)
{
	if (memory)
		munmap((void *)memory, bytes);
}

void programs_free(struct programs *programs)
{
	if (!programs)
		return;
	while (programs->links) {
		bpf_link__destroy(programs->links->data);
		programs->links = g_slist_delete_link(programs->links, programs->links);
	}
	unmap(programs->control, sizeof(struct control));
	unmap(programs->buckets, programs->sizes.buckets * sizeof(struct bucket));
	unmap(programs->stack_extents, programs->sizes.stack_extents * sizeof(struct stack_extent));
	for (size_t i = 0; i < MAX_LANES; i++)
		bpf_object__close(programs->lanes[i].object);
	g_free(programs);
}
