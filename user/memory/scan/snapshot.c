#include "memory/scan/snapshot.h"

#include <errno.h>

#include "memory/allocators/python_pools.h"
#include "memory/allocators/reader.h"
#include "memory/known_blocks.h"
#include "memory/scan/in_transit.h"
#include "profile/names.h"
#include "target/allocator.h"

#define MAX_ATTEMPTS 3

static struct error *listing_error(struct process_memory *memory, enum heap_obstacle obstacle)
{
	const char *allocator = allocator_name(memory->request.allocator);

	switch (obstacle) {
	case HEAP_OBSTACLE_DENIED:
		return error_hint(error_errno(EPERM, "cannot read the process's memory"),
				  "run heaptap as root");
	case HEAP_OBSTACLE_ALLOCATOR:
		if (code_has_go(process_memory_files(memory)->code))
			return error_hint(error_new("it keeps its heap in Go's runtime"),
					  GO_HEAP_ADVICE);
		return error_hint(error_new("heaptap finds no allocator whose blocks it can list"),
				  "'heaptap explain' shows where the memory is, and 'heaptap "
				  "attach' who allocates it");
	case HEAP_OBSTACLE_LAYOUT:
		return error_hint(
			error_new("heaptap does not recognise this version of %s", allocator),
			"'heaptap attach' shows who allocates from now on");
	case HEAP_OBSTACLE_SWAPPED:
		return error_hint(error_new("the records of %s are swapped out", allocator),
				  "scan a core file that gcore has written");
	default:
		return error_hint(
			error_new("the heap of %s is damaged, or changes too fast to be read",
				  allocator),
			"for a running process, try --stop");
	}
}

struct error *heap_snapshot_check(const struct heap_snapshot *snapshot)
{
	if (process_memory_is_stale(snapshot->memory))
		return error_errno(ESRCH, "the process exited or called exec during the scan");
	if (snapshot->memory->is_over_limit)
		return process_memory_limit_error(&snapshot->memory->request);
	return snapshot->memory->has_stopped ? error_errno(ETIME, "the scan was cut short") : NULL;
}

void heap_snapshot_renew_roots(struct heap_snapshot *snapshot, struct thread_reader *threads)
{
	g_clear_pointer(&snapshot->threads, g_array_unref);
	roots_clear(&snapshot->roots);
	snapshot->threads = thread_reader_sample(threads);
	roots_find(snapshot->memory, &snapshot->listing, snapshot->threads, &snapshot->roots);
}

/* Later snapshots take the request of the first, and so need not look at the files again. */
static void list_python_pools(struct heap_snapshot *snapshot)
{
	struct memory_request *request = &snapshot->memory->request;

	snapshot->python = request->lists_python_pools ? python_code_of(snapshot->memory) : NULL;
	request->lists_python_pools = false;
	if (snapshot->python)
		request->python_pool_bytes =
			object_traits(snapshot->python->object)->python->version->heap.pool_bytes;
	if (request->python_pool_bytes)
		python_pools_list(snapshot->memory, request->python_pool_bytes, &snapshot->listing);
}

struct error *heap_snapshot_take(const struct memory_request *request, uint64_t deadline_ns,
				 struct thread_reader *threads, struct heap_snapshot *snapshot)
{
	enum heap_obstacle obstacle = HEAP_OBSTACLE_UNSTEADY;

	for (int attempt = 0; attempt < MAX_ATTEMPTS && obstacle == HEAP_OBSTACLE_UNSTEADY;
	     attempt++) {
		heap_snapshot_clear(snapshot);
		TRY(process_memory_open(request, deadline_ns, &snapshot->memory));
		obstacle = allocator_list(snapshot->memory, &snapshot->listing);
		snapshot->had_reader = !obstacle;
		if (request->blocks && (!obstacle || obstacle == HEAP_OBSTACLE_ALLOCATOR ||
					obstacle == HEAP_OBSTACLE_LAYOUT)) {
			list_known_blocks(snapshot->memory, &snapshot->listing, !obstacle);
			obstacle = HEAP_OBSTACLE_NONE;
		}
		TRY(heap_snapshot_check(snapshot));
	}
	if (obstacle)
		return listing_error(snapshot->memory, obstacle);
	list_python_pools(snapshot);
	heap_snapshot_renew_roots(snapshot, threads);
	doubt_blocks_in_transit(snapshot);
	return NULL;
}

void heap_snapshot_clear(struct heap_snapshot *snapshot)
{
	g_clear_pointer(&snapshot->memory, process_memory_close);
	heap_listing_clear(&snapshot->listing);
	g_clear_pointer(&snapshot->threads, g_array_unref);
	roots_clear(&snapshot->roots);
}
