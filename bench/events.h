/* Times an event's way through the BPF ring buffer and a log socket, as liblog times its own. */
#pragma once

#include <stdio.h>

#include "base/error.h"

struct error *events_bench_run(bool as_json, FILE *out);
