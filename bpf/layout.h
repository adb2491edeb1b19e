/* The contents of the maps and the ring: what only the probes and the BPF engine know. */
#pragma once

#include "bpf/goroutine.h"
#include "bpf/python/layout.h"
#include "bpf/shared.h"

/* Laid out as the unwinder's struct registers. */
struct caller_registers {
	__u64 pc;
	__u64 sp;
#if defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
	__u64 preserved[11];
#else
	__u64 preserved[6];
#endif
};

/* Fixed before loading, so that the verifier drops what is not needed. */
struct probe_settings {
	__u64 stack_room_bytes; /* records keep their stacks below this fill; 0 for none */
	__u64 wake_bytes;	/* the reader is woken once the ring holds this much */
	__u64 crowded_bytes;
	__u32 bucket_mask;
	__u32 extent_mask;
	__u8 samples;
	__u8 may_tail_call;
	__u8 chunk_bits;  /* of a slot's index, for its place in a chunk */
	__u8 probes_gate; /* the one site is in the gate of --inject */
	__u8 unused[4];
};

/* A probe learns which site it is from the low bits of the instruction's address. */
#define SITE_SLOTS 4096

struct site_slot {
	struct call_shape shape;
	__u64 cost_ns;
};

#define MAX_NAMESPACES 128
#define SAMPLE_GAPS 4096
#define MAX_TIERS 16

struct pid_namespace_id {
	__u64 device;
	__u64 inode; /* 0 on a kernel that has no namespaces */
};

enum probe_loss {
	PROBE_LOSS_TABLE_FULL,
	PROBE_LOSS_THREAD_UNTRACKED,
	PROBE_LOSS_FREE_UNSEEN,
	PROBE_LOSS_RESULT_UNREAD,
	PROBE_LOSS_UNBOUND_CALL,
	PROBE_LOSS_STACK,
	PROBE_LOSS_RECORD,
	PROBE_LOSS_MARK,
	PROBE_LOSS_CALL,
	PROBE_LOSS_THREAD_RECORD,
	PROBE_LOSS_COUNT,
};

#define HOLD_BUDGET_NS ((__s64)500000000)
#define SEIZE_CELLS 1024
#define SEIZE_PATIENCE_NS 100000000

enum seize_scope {
	SEIZE_NOTHING,
	SEIZE_COMMAND,
	SEIZE_TREE
};

#define WAIT_CELLS 1024
#define NO_CPU (~0U)

/* What a probe is spinning for. */
enum cpu_wait {
	WAIT_NONE,
	WAIT_SEIZE,
	WAIT_READER,
	WAIT_READER_KNOWN /* to the ptrace thread, which has run since */
};

enum seize_answer {
	SEIZE_MISSED,
	SEIZE_HELD,
	SEIZE_ASKED = 0x8000 /* the other bits tell one request from the next */
};

/* Mapped into user space. */
struct control {
	__u32 tier_count;
	__u32 namespace_count;
	__u32 reader_asleep;
	__u32 unsent_messages;
	__s64 hold_budget_ns; /* how much longer threads may wait for the reader, in all */
	__u64 holds_asked;
	__u64 holds_answered;
	__u64 slotless_ns; /* when a call last found no slot to count in */
	__u64 execs;
	__u64 forks;
	__u64 ended_threads_cost_ns;
	__u64 ended_threads_life_ns;
	__u64 new_task_cost_ns; /* for copying perf events to a new task */
	__u64 losses[PROBE_LOSS_COUNT];
	struct pid_namespace_id namespaces[MAX_NAMESPACES];
	__u64 python_forker; /* the slot of the last Python process that forked, plus 1 */
	__u64 tier_blocks;
	__u64 sample_gaps[SAMPLE_GAPS];	  /* quantiles of the distance between samples, in bytes */
	__u32 seize_scope;		  /* enum seize_scope */
	__u32 ptrace_thread_cpu;	  /* if pinned with real-time priority; else NO_CPU */
	__u32 standby_cpu;		  /* where the standby thread is pinned, or NO_CPU */
	__u32 ptrace_thread_is_away;	  /* a request timed out, so probes do not wait */
	__u16 seize_answers[SEIZE_CELLS]; /* enum seize_answer */
	__u8 cpu_waits[WAIT_CELLS];	  /* enum cpu_wait */
};

struct process_key {
	__u32 namespace_index;
	__u32 pid; /* in that namespace */
};

/* The tag tells whether the slot has been given out again. */
struct slot_ref {
	__u16 slot;
	__u16 tag;
};

enum slot_use {
	SLOT_OF_IMAGE,
	SLOT_SPARE,
	SLOT_CLAIMED, /* by a new image, of which user space has yet to hear */
};

enum probe_message_kind {
	MESSAGE_FORK,
	MESSAGE_VFORK,
	MESSAGE_CLAIM,
	MESSAGE_DYING,
	/* To the ptrace thread: `slot` picks a cell of seize_answers, which holds `tag`. */
	MESSAGE_SEIZE_CHILD,
	MESSAGE_SEIZE_SELF,
	MESSAGE_SEIZE_EXIT,
	MESSAGE_HOLD, /* to the ptrace thread: a probe waits for the reader on CPU `slot` */
};

/* Sent through the buffers of the kernel's task events, so that both are in order. */
struct probe_message {
	__u32 kind;
	__u16 slot;
	__u16 tag;
};

enum loader_holds {
	HOLD_NEVER,
	HOLD_AFTER_NEXT,
	HOLD_ALWAYS
};

/* The counts of one program image. Mapped into user space. */
struct image_counts {
	__u16 tag; /* in the keys of its live blocks; 0 while the slot is free */
	__u8 is_counting;
	__u8 use;		/* enum slot_use */
	__u8 loader_holds;	/* enum loader_holds */
	__u8 has_outrun_reader; /* the loader's last hold went unanswered */
	__u8 needs_ptrace;	/* so we seize neither it nor its new children */
	__u8 has_lost_leader;	/* so the next leader with this pid is another process */
	__u8 was_held_at_exit;
	__u8 unused[3];
	__u32 allocators; /* a bit for each allocator that has handed out a block */
	struct process_key process;
	__u64 main_stack_top;
	__u64 allocated_bytes;
	__u64 freed_bytes;
	__s64 live_bytes;
	__s64 peak_bytes;
	__u64 failed;
	__u64 unmatched_frees;
	__u64 unmatched_bytes;
	__u64 unmatched_unsized;
	__u64 lost_records;
	__u64 ended_threads_cost_ns;
	__u64 search_cost_ns; /* what each trap spends on the events of other processes */
	struct size_map size_map;
	__u64 hidden_caller_signals; /* signals while a return probe hid the caller */
	struct python_process python;
	struct go_process go;
	__u64 padding[3];
	__u64 allocation_bins[SIZE_BINS];
	__u64 free_bins[SIZE_BINS];
};
_Static_assert(sizeof(struct image_counts) % 64 == 0, "images must not share cache lines");

/* A live block. key is its image's tag over its address; value is its serial over its size + 1. */
struct block_entry {
	__u64 key;
	__u64 value;
};

#define BLOCK_LOW_BITS 48
#define BLOCK_LOW_MASK ((1ULL << BLOCK_LOW_BITS) - 1)
#define BUCKET_WAYS 4

struct bucket {
	struct block_entry ways[BUCKET_WAYS];
};

/* Where a call in progress began. */
struct call_frame {
	__u64 sp; /* 0 if there is none */
	__u64 probe_pc;
	__u64 return_pc;
};

struct thread_state {
	__u16 slot;
	__u16 tag;
	__u32 tid;
	__u64 bound_ns;
	__u64 cost_ns;
	struct thread_counts counts;
	char name[THREAD_NAME_BYTES];
	__u32 region_depth;
	__u32 serial;
	__s64 bytes_to_sample;
	struct caller_registers caller;
	struct {
		struct call_frame frame;
		struct call_shape shape;
		__u64 size;
		__u64 pointer;
		__u64 old_block; /* a realloc's, out of the table until the call returns */
		__u64 old_chunk_bytes;
		__u64 doubtful_calls; /* skipped as inner calls; lost unless this call returns */
	} call; /* the outermost into the allocator. A free stays, as its end is not seen. */
	struct {
		struct call_frame frame;
		__u64 size;
		__u64 inner_block;
		__u16 allocator;
		__u16 function;
		__u32 inner_failed;
	} new_call;
	struct {
		struct call_frame frame;
		__u64 entry_ns;
		__u64 arguments[4];
		__u32 action;
		__u32 by_allocator;
	} side_call; /* mmap and its kin, or a lock wait */
	struct python_search python;
	struct python_buffer python_buffer;
};

/* Stacks are copied in pieces of this size, which divides every page size. */
#define STACK_PIECE 4096
#define MAX_STACK_BYTES (256 * 1024)

/* How far the stack reaches above one piece of it, once user space has found out. */
struct stack_extent {
	__u64 key; /* the image's tag over the piece's address */
	__u32 bytes;
	__u16 has_holes;
	__u16 is_guess;
};

static inline __u32 stack_extent_hash(__u64 key)
{
	return key / STACK_PIECE * 0x9e3779b97f4a7c15ULL >> 40;
}

enum probe_record_kind {
	RECORD_WAKE,
	RECORD_ALLOCATION,
	RECORD_REGION_SIZE, /* an allocation that matters only to a region's histogram */
	RECORD_FREE,
	RECORD_UNMATCHED_FREE, /* size is 0 if unknown */
	RECORD_MAP_CALL,       /* address is its result, and size the time of its entry */
	RECORD_LOCK_WAIT,      /* address is its length in ns */
	RECORD_MARK,	       /* address is the enum heaptap_mark, and size the region's depth */
	RECORD_THREAD_END,
	RECORD_PYTHON_CODE,   /* size is the room for its table of lines */
	RECORD_PYTHON_FRAMES, /* address is the number of the first, and size their count */
	RECORD_GOROUTINE,     /* a stack_record; address is where the C stack has the goroutine */
};

enum record_flag {
	RECORD_IN_REGION = 1,
	RECORD_HAS_STACK = 2,
	RECORD_EXTENT_GUESSED = 4,
	RECORD_BY_ALLOCATOR = 8,
	RECORD_HAS_PYTHON = 16,	   /* the thread has just sent its Python frames */
	RECORD_HAS_GOROUTINE = 32, /* the thread has just sent its goroutine */
};

struct probe_record {
	__u64 time_ns;
	__u64 address;
	__u64 size;
	__u32 tid;
	__u16 slot;
	__u16 serial;
	__u8 kind;
	__u8 flags;
	__u8 action;
	__u8 function; /* of an allocation that has a stack */
	__u8 unused[4];
};

/* An allocation with RECORD_HAS_STACK, and every map call and lock wait. */
struct stack_record {
	struct probe_record head;
	__u64 arguments[4];
	struct caller_registers registers;
	__u64 copy_address;
	__u64 copy_bytes;
	__u8 copy[];
};

#define PYTHON_FRAMES_PER_RECORD 16

struct python_frames_record {
	struct probe_record head;
	struct python_frame frames[PYTHON_FRAMES_PER_RECORD];
};

struct python_code_record {
	struct probe_record head;
	struct python_code code;
};

/* A mark, or a thread's end. */
struct thread_record {
	struct probe_record head;
	struct thread_counts counts;
	char text[REGION_NAME_BYTES];
};
