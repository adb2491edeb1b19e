/* The part that all records share. */
#pragma once

#include "bpf/maps.h"

/* The small fields of a record, as one argument. */
static __always_inline __u64 label(enum probe_record_kind kind, __u8 flags, __u16 serial)
{
	return kind | flags << 8 | (__u64)serial << 16;
}

static __always_inline void fill_head(struct probe_record *head, const struct thread_state *thread,
				      __u64 labels, __u64 address, __u64 size)
{
	head->time_ns = bpf_ktime_get_ns();
	head->address = address;
	head->size = size;
	head->tid = thread->tid;
	head->slot = thread->slot;
	head->serial = labels >> 16;
	head->kind = labels;
	head->flags = labels >> 8;
}
