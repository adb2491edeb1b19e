#include "engine/bpf/maps/access.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <glib.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define BATCH_ENTRIES 2048

static atomic_bool resists_preemption;

void map_calls_resist_preemption(bool resists)
{
	resists_preemption = resists;
}

static bool become_real_time(void)
{
	return resists_preemption && sched_getscheduler(0) == SCHED_OTHER &&
	       !sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });
}

static void become_ordinary(const bool *was_raised)
{
	if (*was_raised)
		sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
}

#define UNPREEMPTED(call)                                                                 \
	({                                                                                \
		__attribute__((cleanup(become_ordinary), unused)) const bool was_raised = \
			become_real_time();                                               \
		(call);                                                                   \
	})

bool map_get(int fd, const void *key, void *value)
{
	return !UNPREEMPTED(bpf_map_lookup_elem(fd, key, value));
}

bool map_put(int fd, const void *key, const void *value)
{
	return !UNPREEMPTED(bpf_map_update_elem(fd, key, value, BPF_ANY));
}

bool map_delete(int fd, const void *key)
{
	return !UNPREEMPTED(bpf_map_delete_elem(fd, key));
}

void *map_array(int fd, size_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

void map_each(int fd, size_t value_bytes,
	      void (*visit)(__u64 key, const void *value, void *context), void *context)
{
	g_autofree __u64 *keys = g_new(__u64, BATCH_ENTRIES);
	g_autofree char *values = g_malloc(BATCH_ENTRIES * value_bytes);
	__u64 position;
	int result = 0;

	for (void *from = NULL; !result; from = &position) {
		__u32 count = BATCH_ENTRIES;

		result = UNPREEMPTED(
			bpf_map_lookup_batch(fd, from, &position, keys, values, &count, NULL));
		for (__u32 i = 0; i < count && (!result || result == -ENOENT); i++)
			visit(keys[i], values + i * value_bytes, context);
	}
}
