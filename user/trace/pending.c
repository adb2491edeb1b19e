/* Stand-ins until the memory sampler and the preload engine exist. */
#include "engine/engine.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))

WEAK struct error *preload_engine_start(const struct engine_settings *s, struct engine **out) { return error_new("there is no preload engine yet"); }
