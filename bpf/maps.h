/* The maps, and the small tools that every probe uses. User space sets most sizes. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#include "bpf/layout.h"

#ifdef __TARGET_ARCH_arm64
#include "vmlinux/arm64.h"
#else
#include "vmlinux/x86_64.h"
#endif

const volatile struct {
	struct probe_settings settings;
	struct thread_state blank_thread; /* too large for the stack */
} constants;
#define settings constants.settings

#define MAP(name, kind, key_bytes, value_bytes, count, flags) \
	struct {                                              \
		__uint(type, BPF_MAP_TYPE_##kind);            \
		__uint(key_size, key_bytes);                  \
		__uint(value_size, value_bytes);              \
		__uint(max_entries, count);                   \
		__uint(map_flags, flags);                     \
	} name SEC(".maps")
#define ARRAY(name, entry, count, flags) \
	MAP(name, ARRAY, sizeof(__u32), sizeof(entry), count, flags)
#define HASH(name, key, entry) MAP(name, HASH, sizeof(key), sizeof(entry), 1, 0)
#define TABLE_OF(name, kind, count) MAP(name, kind, sizeof(__u32), sizeof(__u32), count, 0)

ARRAY(control, struct control, 1, BPF_F_MMAPABLE);
ARRAY(sites, struct site_slot, SITE_SLOTS, 0);
ARRAY(buckets, struct bucket, 1, BPF_F_MMAPABLE);
ARRAY(stack_extents, struct stack_extent, 1, BPF_F_MMAPABLE);
HASH(processes, struct process_key, struct slot_ref);
HASH(threads, __u64, struct thread_state); /* by the address of the kernel's task */
TABLE_OF(image_chunks, ARRAY_OF_MAPS, 1);
TABLE_OF(tiers, ARRAY_OF_MAPS, MAX_TIERS);
TABLE_OF(no_programs, PROG_ARRAY, 1);
TABLE_OF(task_events, PERF_EVENT_ARRAY, 0); /* one entry for each CPU */
TABLE_OF(seize_requests, PERF_EVENT_ARRAY, 0);
MAP(spare_slots, QUEUE, 0, sizeof(__u32), 1, 0);
MAP(standby_calls, RINGBUF, 0, 0, 65536, 0);
MAP(ring, RINGBUF, 0, 0, 65536, 0);
/* Tasks of the command's tree that have not been seized yet, and so have no slot to show that. */
MAP(unseized, LRU_HASH, sizeof(__u64), sizeof(__u8), 4096, 0);

/*
 * The verifier checks a function that is not static once, instead of at every call. Before
 * Linux 5.12 such a function can take only numbers.
 */
#define VERIFIED_ONCE __noinline

/* Without its result, this is the plain atomic add that every kernel has. */
#define atomic_add(counter, amount) ((void)__sync_fetch_and_add(counter, amount))

static __always_inline void *array_at(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

static __always_inline struct control *the_control(void)
{
	return array_at(&control, 0);
}

static __always_inline struct image_counts *image_at(__u32 slot)
{
	void *chunk = array_at(&image_chunks, slot >> settings.chunk_bits);

	return chunk ? array_at(chunk, slot & ((1U << settings.chunk_bits) - 1)) : NULL;
}

static __always_inline void add_losses(enum probe_loss cause, __s64 count)
{
	struct control *state = the_control();

	if (state)
		atomic_add(&state->losses[cause], count);
}

static __always_inline void count_loss(enum probe_loss cause)
{
	add_losses(cause, 1);
}

/* 0 if it cannot be read. */
static __always_inline __u64 read_word(__u64 address)
{
	__u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}
