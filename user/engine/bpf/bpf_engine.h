/* The parts of the BPF engine: startup.c puts them together, and engine.c runs them. */
#pragma once

#include "base/clock.h"
#include "engine/bpf/follow/follow_perf.h"
#include "engine/bpf/follow/follow_ptrace.h"
#include "engine/bpf/follow/search_order.h"
#include "engine/bpf/inject/gates.h"
#include "engine/bpf/maps/ring.h"
#include "engine/bpf/overhead.h"
#include "engine/bpf/read_maps.h"
#include "engine/bpf/records.h"

struct bpf_engine {
	struct engine engine;
	struct engine_settings settings;
	struct tracefs *tracefs;
	struct probe_costs costs;
	struct job calibration_closing;
	struct programs *programs;
	struct live_table *blocks;
	struct slots *slots;
	struct probes *probes;
	struct ring ring;
	struct record_reader reader;
	struct tracees tracees;
	struct search_order search_order;
	struct perf_follower by_perf;
	struct ptrace_follower by_ptrace;
	struct overhead_meter meter;
	uint64_t refilled_ns;
	uint64_t lost_records; /* when the sites' tables were last rid of their lost frees */
	uint64_t next_reconciling_ns;
	bool has_priority;
};

extern const struct engine_operations bpf_engine_operations;

static inline struct image_state *state_at(const struct bpf_engine *self, guint index)
{
	return ((struct image *)self->settings.recording->images->pdata[index])->engine_state;
}
