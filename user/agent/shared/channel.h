/*
 * The memory that one image shares with heaptap: a struct channel, and then a ring for each thread.
 *
 * A thread publishes a free before the allocator sees it, and an allocation before the program
 * does. So whenever a record is visible, the records that led to it are visible too, with smaller
 * stamps, and the reader can restore their order without ever waiting for a thread.
 */
#pragma once

#include <sys/mman.h>

#include "agent/shared/system.h"
#include "bpf/python/layout.h"
#include "bpf/shared.h"
#include "heaptap.h"
#include "unwind/step.h"

#define RING_BYTES (1U << 20)
#define MAX_RINGS 16384
#define MAX_COPY_BYTES 65536
#define MAX_REDIRECTS 256

enum ring_record_kind {
	RECORD_WRAP, /* has no stamp; the next record is at the start of the ring */
	RECORD_FREED,
	RECORD_FREED_IN_FORK, /* with a size or 0, since the block may be the parent's */
	RECORD_ALLOCATED,
	RECORD_FAILED,
	/*
	 * A realloc is about to get this block. It has been freed if the thread's next record is
	 * RELEASED or ALLOCATED, or as soon as another thread is given its address.
	 */
	RECORD_RELEASING,
	RECORD_RELEASED,
	RECORD_KEPT,
	RECORD_FREED_BY_ALLOCATOR, /* freed from the allocator's own code, so maybe a block of its
				      own */
	RECORD_MAP_CALL,
	RECORD_THREAD_BEGAN, /* and the ring's previous thread has ended */
	RECORD_THREAD_NAMED,
	RECORD_REGION_BEGAN,
	RECORD_REGION_ENDED,
	RECORD_MALLINFO,
	RECORD_PYTHON_CODE,   /* a struct python_code follows */
	RECORD_PYTHON_FRAMES, /* they follow, and hold for the thread's stacks until the next */
	/* After each of these, the thread waits until the reader has applied the record. */
	RECORD_RULE_WANTED,
	RECORD_CODE_CHANGED,
	RECORD_EXITING,
	RECORD_KINDS,
};

enum stack_flag {
	STACK_COMPLETE = 1,
	/* Starts with `kept` frames of the previous remembered stack, and replaces that stack. */
	STACK_REMEMBERED = 2,
	/* The outer part follows the addresses, as a struct cursor and the bytes above its sp. */
	STACK_COPIED = 4,
};

/* A record's header. Then come the body, and any stack's addresses, outermost first. */
struct ring_record {
	uint8_t kind;  /* enum record_kind */
	uint8_t flags; /* enum stack_flag */
	uint16_t words;
	uint16_t kept;
	uint16_t addresses;
	uint64_t stamp; /* in ticks */
};

struct block_body {
	uint64_t address;
	uint64_t size;
};

/* No block is as large as the address space, so its size leaves a byte free. */
struct allocation_body {
	uint64_t address;
	uint64_t size : 56;
	uint64_t function : 8; /* enum allocation_function */
};

struct map_body {
	uint64_t arguments[4];
	uint64_t result;
	uint64_t caller;
	uint32_t action;    /* enum call_action */
	uint32_t is_nested; /* in a call of the allocator */
};

struct thread_body {
	uint64_t tid;
	char name[THREAD_NAME_BYTES];
};

struct exit_body {
	uint64_t stack_pointer; /* the registers of all callers are saved above it */
	uint64_t thread_pointer;
};

union record_body {
	uint64_t address;
	struct block_body block;
	struct allocation_body allocation;
	struct map_body map;
	struct thread_body thread;
	struct exit_body exit;
	char region[REGION_NAME_BYTES];
	struct heaptap_mallinfo mallinfo;
};

static inline uint32_t record_body_bytes(enum ring_record_kind kind)
{
	static const uint8_t bytes[RECORD_KINDS] = {
		[RECORD_FREED] = sizeof(uint64_t),
		[RECORD_FREED_IN_FORK] = sizeof(struct block_body),
		[RECORD_ALLOCATED] = sizeof(struct allocation_body),
		[RECORD_FAILED] = sizeof(struct block_body),
		[RECORD_RELEASING] = sizeof(struct block_body),
		[RECORD_FREED_BY_ALLOCATOR] = sizeof(uint64_t),
		[RECORD_MAP_CALL] = sizeof(struct map_body),
		[RECORD_THREAD_BEGAN] = sizeof(struct thread_body),
		[RECORD_THREAD_NAMED] = sizeof(struct thread_body),
		[RECORD_REGION_BEGAN] = REGION_NAME_BYTES,
		[RECORD_MALLINFO] = sizeof(struct heaptap_mallinfo),
		[RECORD_RULE_WANTED] = sizeof(uint64_t),
		[RECORD_EXITING] = sizeof(struct exit_body),
	};

	return bytes[kind];
}

/* Positions count bytes from the ring's first use, and overflow. */
struct ring_ends {
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	_Atomic uint32_t is_waiting; /* on tail, as a futex */
};

/*
 * An entry point that the library is to hook at its definition. Exporting its name would not do:
 * the allocator may not have it, and dlsym() or RTLD_DEEPBIND can reach past the library's exports.
 */
struct redirect {
	uint64_t address;
	uint64_t code_start; /* of the mapping that holds the address */
	uint64_t code_end;
	struct call_shape shape;
	bool is_resolver; /* the address is that of an ifunc's resolver */
};

struct channel_settings {
	uint32_t image;
	uint32_t ring_limit;
	bool is_counted; /* if not, only children are followed */
	bool has_stacks;
	bool ticks_give_order;	/* ticks are fine enough, and the same on every processor */
	bool is_self_contained; /* malloc, calloc, realloc and free do not call each other */
	bool has_chunk_headers; /* malloc is glibc's, which keeps a size before each block */
	uint64_t sample_bytes;
};

#define MIN_RULE_SLOTS (1U << 9)
#define MAX_RULE_SLOTS (1U << 18)
#define NO_ADDRESS 0
#define RETIRED_ADDRESS 1

struct rule_slot {
	_Atomic uint64_t address;
	struct unwind_rule rule;
};

/* Whether a process keeps to libc, where the library sees what it does; see audit.h. */
struct libc_usage {
	/* The kernel's sum over its reaped children, after the last call of libc that may reap. */
	_Atomic uint64_t child_faults;
	_Atomic uint32_t open_wait_calls; /* that are under way */
	_Atomic bool has_reaped_without_libc;
	_Atomic bool has_reported_exit;
};

/* Given the kernel's sum, as it was at any time before this call. */
static inline void libc_usage_check_children(struct libc_usage *libc_usage, uint64_t child_faults)
{
	if (!libc_usage->open_wait_calls && child_faults > libc_usage->child_faults)
		libc_usage->has_reaped_without_libc = true;
}

struct channel {
	struct channel_settings settings;
	uint32_t bytes;		   /* where the rules end and the rings begin */
	_Atomic bool is_too_large; /* for the target to map more than the first page */
	uint32_t redirect_count;
	/* The table of N slots starts at rules[N], so a smaller one stays whole for its readers. */
	_Atomic uint32_t rule_slots;
	bool has_go; /* so a copy of the C stack would not be the whole stack */
	struct python_process python;
	/* The interpreter's own variables, unless it could be unloaded. */
	uint64_t python_data;
	uint64_t python_data_bytes;

	_Alignas(CACHE_LINE) _Atomic uint32_t ring_count;
	_Atomic uint64_t dropped_records;
	_Atomic uint64_t waited_ticks;
	struct libc_usage libc_usage;

	struct redirect redirects[MAX_REDIRECTS];
	struct ring_ends rings[MAX_RINGS];
	_Alignas(CACHE_LINE) struct rule_slot rules[];
};

static inline uint32_t channel_bytes(uint32_t most_rule_slots)
{
	const size_t end =
		offsetof(struct channel, rules) + sizeof(struct rule_slot) * 2 * most_rule_slots;

	return (end + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
}

/* Tables are probed linearly from here. */
static inline uint32_t rule_hash(uint64_t address)
{
	return address * UINT64_C(0x9e3779b97f4a7c15) >> 40;
}

/* Maps a ring with no descriptor at hand, by a second and longer view of the channel's end. */
static inline uint8_t *channel_map_ring(struct channel *channel, uint32_t bytes, uint32_t index)
{
	const size_t skipped = LARGEST_PAGE + (size_t)index * RING_BYTES;
	const long view = SYSCALL(mremap, (char *)channel + bytes - LARGEST_PAGE, 0,
				  skipped + RING_BYTES, MREMAP_MAYMOVE);

	if (view < 0)
		return NULL;
	SYSCALL(munmap, view, skipped);
	return (uint8_t *)view + skipped;
}
