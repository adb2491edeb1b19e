/* Stand-ins until the memory sampler and the preload engine exist. */
#include "engine/engine.h"
#include "trace/memory_sampler.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))

WEAK struct memory_sampler *memory_sampler_new(void) { return NULL; }
WEAK void memory_sampler_free(struct memory_sampler *s) {}
WEAK void memory_sampler_poll(struct memory_sampler *s, struct recording *r) {}
WEAK void memory_sampler_read_now(struct memory_sampler *s, const struct recording *r, struct image *i) {}
WEAK void memory_sampler_forget(struct memory_sampler *s, struct image *i) {}
WEAK void memory_sampler_apply_pins(const struct memory_sampler *s, const struct recording *r, struct profile *p) {}
WEAK struct error *preload_engine_start(const struct engine_settings *s, struct engine **out) { return error_new("there is no preload engine yet"); }
