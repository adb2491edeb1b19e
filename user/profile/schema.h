/*
 * The fields of a profile's structs. One row gives a field its place in the file and in JSON, both
 * under its name. So a name must never change, but rows may be added anywhere.
 */
#pragma once

#include "profile/profile.h"

enum field_type {
	FIELD_FIGURE, /* uint64_t or struct figure */
	FIELD_TIME,   /* the same, in ns; JSON gives seconds */
	FIELD_SIGNED, /* int64_t or struct signed_figure */
	FIELD_NUMBER, /* a narrower integer */
	FIELD_INDEX,  /* an index or address, close to that of the row before */
	FIELD_STACK,
	FIELD_FLAG,
	FIELD_ENUM,
	FIELD_TEXT,
	FIELD_OPTIONAL_TEXT,
	FIELD_CHARS, /* an array that a NUL may end */
	FIELD_HISTOGRAM,
	FIELD_STRUCT,
	FIELD_ARRAY, /* GArray * */
};

struct field {
	const char *name; /* NULL ends a table */
	enum field_type type;
	size_t offset;
	size_t size;
	uint64_t mask;		     /* XORed with the bits of a figure, gives the raw value */
	const struct field *members; /* of a struct, or of an array's elements */
	const char *(*word)(unsigned value); /* of an enum; NULL if out of range */
};

extern const struct field profile_fields[]; /* but for its processes, losses and notices */
extern const struct field process_fields[];
extern const struct field totals_fields[];
extern const struct field spread_fields[];
extern const struct field site_fields[];
extern const struct field scan_fields[];
extern const struct field block_group_fields[];
#define BLOCK_GROUP_FIGURES (block_group_fields + 1) /* all but the name */

/* A shallow copy for the file and JSON, where an untraced process's totals are not measured. */
struct process process_as_written(const struct process *process);
/* Adds up two records of figures. A peak takes the larger. */
void fields_add(const struct field *fields, void *into, const void *from);
/* NULL if there is none. */
const struct field *field_find(const struct field *fields, const char *name);

static inline void *field_in(const struct field *field, const void *record)
{
	return (char *)record + field->offset;
}

/* These two are for the types up to FIELD_ENUM. Values are not sign-extended. */
uint64_t field_get(const struct field *field, const void *record);

static inline void field_set(const struct field *field, void *record, uint64_t value)
{
	void *at = field_in(field, record);

	if (field->size == sizeof(uint8_t))
		*(uint8_t *)at = value;
	else if (field->size == sizeof(uint16_t))
		*(uint16_t *)at = value;
	else if (field->size == sizeof(uint32_t))
		*(uint32_t *)at = value;
	else
		*(uint64_t *)at = value ^ field->mask;
}
