/* A function that can fail returns NULL, or an error that its caller owns. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define NEVER_NULL __attribute__((returns_nonnull))

struct error {
	char *message; /* what was tried, on what, and why it failed */
	char *hint;    /* the user's next step, or NULL */
	int errnum;    /* 0 unless a system call failed */
	bool is_usage; /* the command line is at fault */
};

struct error *error_new(const char *format, ...) G_GNUC_PRINTF(1, 2) NEVER_NULL;
struct error *error_usage(const char *format, ...) G_GNUC_PRINTF(1, 2) NEVER_NULL;
/* Appends ": " and the text of errnum. */
struct error *error_errno(int errnum, const char *format, ...) G_GNUC_PRINTF(2, 3) NEVER_NULL;

/* These two change the error and return it; NULL passes through. */
struct error *error_hint(struct error *error, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct error *error_prefix(struct error *error, const char *format, ...) G_GNUC_PRINTF(2, 3);

void error_print(const struct error *error);
void error_free(struct error *error);
/* For a failure that the caller can carry on from: logs the error and frees it. Takes NULL. */
void error_log_debug(struct error *error);
/* Stores the error in *first if that is NULL, and otherwise gives it to error_log_debug(). */
void error_keep_first(struct error **first, struct error *error);
/* Like error_log_debug(), and says whether there was an error. */
bool failed(struct error *error);

/* Returns from the calling function if the call fails. */
#define TRY(call)                                 \
	do {                                      \
		struct error *try_error = (call); \
		if (try_error)                    \
			return try_error;         \
	} while (0)
