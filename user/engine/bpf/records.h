/* Passes the probes' records on to the sink. */
#pragma once

#include "engine/bpf/maps/slots.h"

struct record_reader {
	const struct programs *programs;
	const struct slots *slots;
	uint64_t start_ns; /* of the trace, on the kernel's clock */
};

void record_deliver(const struct record_reader *reader, const struct probe_record *record);
