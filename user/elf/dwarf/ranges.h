/* Finds the innermost of many address ranges, which may nest and overlap. */
#pragma once

#include <stdint.h>

#define NO_RANGE UINT32_MAX

struct range_map;

struct range_map *range_map_new(void);
void range_map_free(struct range_map *map);

/* Ranges are added in any order, before the map is sealed. */
void range_map_add(struct range_map *map, uint64_t start, uint64_t end, uint32_t value);
void range_map_seal(struct range_map *map);

/* The value of the range that starts last, then ends first, then was added last; or NO_RANGE. */
uint32_t range_map_find(const struct range_map *map, uint64_t address);
