/* Passes the probes' records on to the tables of their image. */
#pragma once

#include "engine/bpf/maps/slots.h"

struct record_reader {
	const struct programs *programs;
	const struct slots *slots;
	uint64_t start_ns; /* of the trace, on the kernel's clock */
};

void record_deliver(const struct record_reader *reader, const struct probe_record *record);

struct thread_totals thread_totals_from(uint32_t tid, const char *name,
					const struct thread_counts *counts);
