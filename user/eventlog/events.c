#include "eventlog/events.h"

#include "base/clock.h"
#include "eventlog/dalvik.h"

/* The events spell "not measured" as -1. */
static void add_figure(struct payload *payload, struct figure figure)
{
	payload_add_long(payload, (int64_t)figure_or(figure, -1));
}

static bool encode_heap(const struct feed_item *item, struct payload *payload)
{
	const struct timeline_sample *interval = &item->interval;

	payload_start(payload, TAG_HEAP);
	payload_add_list(payload, 11);
	payload_add_int(payload, item->process->pid);
	payload_add_string(payload, item->process->name);
	payload_add_int(payload, MIN((item->interval_ns + NS_PER_MS / 2) / NS_PER_MS, INT32_MAX));
	payload_add_long(payload, interval->allocations);
	payload_add_long(payload, interval->allocated_bytes);
	payload_add_long(payload, interval->frees);
	payload_add_long(payload, interval->freed_bytes);
	payload_add_long(payload, interval->live_blocks);
	payload_add_long(payload, interval->live_bytes);
	add_figure(payload, figure_add(interval->ledger.heap_in_use, interval->ledger.heap_free));
	payload_add_long(payload, item->lost_calls);
	return true;
}

static bool encode_madvise(const struct feed_item *item, struct payload *payload)
{
	payload_start(payload, TAG_MADVISE);
	payload_add_list(payload, 3);
	payload_add_int(payload, item->process->pid);
	add_figure(payload, item->interval.given_back_calls);
	add_figure(payload, item->interval.given_back_bytes);
	return figure_or_zero(item->interval.given_back_calls) > 0;
}

static bool encode_dalvik_gc(const struct feed_item *item, struct payload *payload)
{
	const struct timeline_sample *interval = &item->interval;
	const uint64_t footprint = figure_or_zero(interval->mallinfo.arena) +
				   figure_or_zero(interval->mallinfo.hblkhd);
	struct gc_info info = { .figures = {
					[GC_FREED_BYTES] = interval->freed_bytes,
					[GC_FREED_OBJECTS] = interval->frees,
					[GC_FOOTPRINT] = footprint,
					[GC_LIVE_OBJECTS] = interval->live_blocks,
					[GC_LIVE_BYTES] = interval->live_bytes,
					[GC_MALLOC_FOOTPRINT] = footprint,
					[GC_MALLOC_UORDBLKS] =
						figure_or_zero(interval->mallinfo.uordblks),
				} };

	gc_info_set_name(&info, item->process->command);
	gc_info_encode(&info, payload);
	return true;
}

static bool encode_dalvik_madvise(const struct feed_item *item, struct payload *payload)
{
	const uint64_t bytes = figure_or_zero(item->interval.given_back_bytes);

	payload_start(payload, TAG_DALVIK_MADVISE);
	payload_add_list(payload, 2);
	payload_add_int(payload, MIN(bytes, INT32_MAX));
	payload_add_int(payload, 0);
	return bytes > 0;
}

/* The events of an interval. An encoder returns false if its event has nothing to say. */
static const struct {
	bool (*encode)(const struct feed_item *item, struct payload *payload);
	bool is_dalvik;
} interval_events[] = {
	{ encode_heap, false },
	{ encode_madvise, false },
	{ encode_dalvik_gc, true },
	{ encode_dalvik_madvise, true },
};

static const char *thread_name(const struct process *process, uint32_t tid)
{
	FOR_EACH(const struct thread_totals, thread, process->threads)
		if (thread->tid == tid)
			return thread->name;
	return "";
}

static const char *call_name(enum call_action action)
{
	switch (action) {
	case CALL_ALLOCATE:
	case CALL_ALLOCATE_INTO:
		return "malloc";
	case CALL_NEW:
		return "new";
	case CALL_REALLOCATE:
	case CALL_REALLOCATE_OR_FREE:
	case CALL_RESIZE:
	case CALL_EXPAND:
		return "realloc";
	case CALL_FREE:
		return "free";
	case CALL_TRIM:
		return "trim";
	default:
		return "";
	}
}

static void emit_wait(const struct event_sink *sink, struct record_origin origin,
		      const struct feed_item *item)
{
	const struct wait_sample *wait = item->wait;
	const char *caller = sink->name_caller ? sink->name_caller(wait->stack, sink->context) : "";
	struct payload payload;

	payload_start(&payload, TAG_LOCK_WAIT);
	payload_add_list(&payload, 8);
	payload_add_int(&payload, item->process->pid);
	payload_add_int(&payload, (int32_t)wait->tid);
	payload_add_string(&payload, thread_name(item->process, wait->tid));
	payload_add_string(&payload, call_name(wait->action));
	payload_add_long(&payload, wait->wait_ns / NS_PER_US);
	add_figure(&payload, wait->size);
	payload_add_string(&payload, caller ?: "");
	payload_add_int(&payload, wait->percent);
	origin.tid = wait->tid;
	sink->take(origin, &payload, sink->context);
}

static void emit_interval(const struct event_sink *sink, struct record_origin origin,
			  const struct feed_item *item)
{
	struct payload payload;

	for (size_t i = 0; i < G_N_ELEMENTS(interval_events); i++)
		if ((sink->wants_dalvik_tags || !interval_events[i].is_dalvik) &&
		    interval_events[i].encode(item, &payload))
			sink->take(origin, &payload, sink->context);
}

void events_emit(const struct feed_item *item, uint64_t start_unix_ns,
		 const struct event_sink *sink)
{
	const struct record_origin origin = { .unix_ns = start_unix_ns + item->time_ns,
					      .pid = item->process->pid,
					      .tid = item->process->pid };

	if (item->wait)
		emit_wait(sink, origin, item);
	else
		emit_interval(sink, origin, item);
}
