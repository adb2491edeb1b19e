/* What else the reader of a profile should know. A notice becomes a sentence only in a report. */
#pragma once

#include "profile/profile.h"

/* Saved in profiles: add only at the end. */
enum notice_kind {
	NOTICE_TEXT, /* from an older profile; the subject is the whole sentence */
	NOTICE_STACK_TABLE_FULL,
	NOTICE_OUT_OF_MEMORY,
	NOTICE_UNHEARD_CHILDREN,
	/* The subject is a process's name. */
	NOTICE_WAITED,
	NOTICE_OWN_STACKS_CUT,
	NOTICE_CHANNEL_OVERWRITTEN,
	NOTICE_CALLS_DROPPED,
	NOTICE_STARTED_WITHOUT_LIBC,
	NOTICE_ENDED_WITHOUT_LIBC,
	/* The subject is a file, or a list from notice_list_modules(). */
	NOTICE_BUILT_IN_ALLOCATOR,
	NOTICE_LATE_ALLOCATOR,
	NOTICE_NO_SYMBOLS,
	NOTICE_DEBUG_MISMATCHED,
	NOTICE_DEBUG_CORRUPT,
	NOTICE_CODE_UNREADABLE,
	NOTICE_DEBUG_INCOMPLETE, /* with a count of addresses */
	NOTICE_UNNAMED_ROOTS,
	NOTICE_FILES_NOT_FOUND,
	NOTICE_GATE_LEFT,      /* the subject is a process's name */
	NOTICE_UNKNOWN_PYTHON, /* the subject is a file */
	/* The subject is a process's name. */
	NOTICE_SEARCH_TOO_SLOW,
	NOTICE_SEARCH_TOO_LARGE,
	NOTICE_SEARCH_FAILED,
	NOTICE_NOT_IN_FOLDERS, /* the subject is a list from notice_list_modules() */
	NOTICE_DEBUG_PACKAGES, /* the subject is a list of packages */
	NOTICE_KINDS,
};

struct notice {
	enum notice_kind kind;
	const char *subject; /* "" if the kind has none */
	uint64_t count;
};

/* Adds a notice with a copy of the subject, unless the profile has an equal one. */
void notice_add(struct profile *profile, enum notice_kind kind, const char *subject,
		uint64_t count);
/* A NULL subject matches any. */
void notices_remove(struct profile *profile, enum notice_kind kind, const char *subject);
/* A new sentence. */
char *notice_text(const struct notice *notice);
/* For older profiles, which hold only sentences. */
struct notice notice_from_text(struct profile *profile, const char *text);

/*
 * A new text such as "a.so, b.so and 3 more"; or NULL for none. is_listed has a flag for each
 * module, or is NULL for all.
 */
char *notice_list_modules(const struct stacks *stacks, const bool *is_listed);
