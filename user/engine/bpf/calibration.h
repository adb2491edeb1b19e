/* A probe cannot time its own trap, so we time some on ourselves. This also proves that they work.
 */
#pragma once

#include "engine/bpf/probes.h"
#include "engine/bpf/slots.h"

struct error *calibrate(struct probes *probes, struct slots *slots, bool with_return_probe);
