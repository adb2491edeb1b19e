/* A probe cannot time its own trap, so we time probes on ourselves, which also proves they work. */
#pragma once

#include "base/job.h"
#include "engine/bpf/probes/tracefs.h"

/* What one hit costs a thread on this machine. A return costs as much as an emulated hit. */
struct probe_costs {
	uint64_t emulated_ns;
	uint64_t stepped_ns;
	uint64_t copy_ns; /* of an event, for a new task */
};

/* `closing` is left waiting for the kernel, and must end before tracefs is closed. */
struct error *calibrate(struct tracefs *tracefs, struct probe_costs *costs, struct job *closing);

/* Does all that the engine does before it touches a target, and undoes it. */
struct error *bpf_engine_rehearse(struct probe_costs *costs);
