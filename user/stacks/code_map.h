/* One image's executable mappings at a point in time, and the changes that lie ahead of it. */
#pragma once

#include "target/object.h"

struct code_map;

struct code_map *code_map_new(void);
struct code_map *code_map_copy(const struct code_map *map);
void code_map_free(struct code_map *map);

/* From time_ns on, the mapping replaces any that it overlaps. */
void code_map_announce(struct code_map *map, uint64_t time_ns, const struct code_mapping *mapping);
/* UINT64_MAX if none is announced. */
uint64_t code_map_next_change_ns(const struct code_map *map);
/* Makes the changes up to time_ns. Returns whether a file has come or gone since the last call. */
bool code_map_advance(struct code_map *map, uint64_t time_ns);

/* NULL if nothing is mapped there. Valid until the map changes. */
const struct code_mapping *code_map_find(const struct code_map *map, uint64_t address);
