/* One image's code: where it lies, and how to unwind it and make stacks of its addresses. */
#pragma once

#include "agent/shared/channel.h"
#include "heap/recording.h"

struct image_code;

struct image_code *code_new(struct recording *recording, struct image *image,
			    struct channel *channel);
void code_free(struct image_code *code);

/* Reads the mappings again. What is new counts from time_ns, and outdated rules are withdrawn. */
void code_scan(struct image_code *code, uint64_t time_ns);
/* As of the last scan: an array of struct code_mapping, and one of them or NULL. */
const GArray *code_mappings(const struct image_code *code);
const struct code_mapping *code_mapping_at(const struct image_code *code, uint64_t address);

/* Extends the stack ids[0] by calls at these addresses, outermost first, into ids[1...]. */
void code_extend_stack(struct image_code *code, uint64_t time_ns, const uint64_t *addresses,
		       size_t count, stack_id *ids);

/* Publishes the rule for an address, if that has not been done, and returns it. */
struct unwind_rule code_publish_rule(struct image_code *code, uint64_t time_ns, uint64_t address);
/* Finishes a walk that the library has begun, and publishes every rule on the way. */
struct stack_ref code_finish_walk(struct image_code *code, uint64_t time_ns, struct cursor cursor,
				  const struct stack_copy *copy);
