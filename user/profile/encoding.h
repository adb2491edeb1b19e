/* What the writer and the reader of the profile file must agree on. */
#pragma once

#include "profile/schema.h"

#define FILE_MAGIC "HEAPTAP\n"
/* Raised only for a change that an older reader cannot skip. */
#define FILE_VERSION 1

/* Little-endian. One zlib stream follows it. */
struct __attribute__((packed)) file_header {
	char magic[8];
	uint32_t version;
	uint64_t body_bytes; /* once inflated */
};

enum section {
	SECTION_STRINGS = 1,
	SECTION_PROFILE,
	SECTION_LOSSES,
	SECTION_SENTENCES, /* the notices of older profiles */
	SECTION_PROCESS,
	SECTION_NOTICES,
};

/* Records of one kind, or the same member of each. */
struct rows {
	char *first;
	size_t count;
	size_t stride;
};

static inline struct rows rows_of_array(GArray *array)
{
	return (struct rows){ array->data, array->len, g_array_get_element_size(array) };
}

static inline struct rows rows_of_member(struct rows rows, const struct field *field)
{
	return (struct rows){ field_in(field, rows.first), rows.count, rows.stride };
}

static inline void *row_at(struct rows rows, size_t index)
{
	return rows.first + index * rows.stride;
}

/* These columns hold each value's difference from the one before. */
static inline bool is_stored_as_steps(enum field_type type)
{
	return type == FIELD_INDEX || type == FIELD_STACK;
}
