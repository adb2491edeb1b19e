#include "base/error.h"

#include <errno.h>

#include "base/address_limit.h"
#include "base/log.h"
#include "base/text.h"

static struct error *error_take(char *message)
{
	struct error *error = g_new0(struct error, 1);

	error->message = message;
	return error;
}

struct error *error_new(const char *format, ...)
{
	return error_take(FORMAT_ARGUMENTS(format));
}

struct error *error_usage(const char *format, ...)
{
	struct error *error = error_take(FORMAT_ARGUMENTS(format));

	error->is_usage = true;
	return error;
}

struct error *error_errno(int errnum, const char *format, ...)
{
	g_autofree char *attempt = FORMAT_ARGUMENTS(format);
	struct error *error = error_new("%s: %s", attempt, strerror(errnum));

	error->errnum = errnum;
	return error;
}

struct error *error_hint(struct error *error, const char *format, ...)
{
	if (error) {
		g_free(error->hint);
		error->hint = FORMAT_ARGUMENTS(format);
	}
	return error;
}

struct error *error_prefix(struct error *error, const char *format, ...)
{
	if (error) {
		g_autofree char *prefix = FORMAT_ARGUMENTS(format);
		g_autofree char *cause = error->message;

		error->message = g_strconcat(prefix, ": ", cause, NULL);
	}
	return error;
}

void error_print(const struct error *error)
{
	log_error("%s", error->message);
	if (error->hint)
		log_error("%s", error->hint);
	/* Any call that maps memory may be the one that meets the limit. */
	if (error->errnum == ENOMEM && address_limit_room() != NO_ADDRESS_LIMIT &&
	    !(error->hint && strstr(error->hint, "ulimit -v")))
		log_error(ADDRESS_LIMIT_HINT);
}

void error_free(struct error *error)
{
	if (!error)
		return;
	g_free(error->message);
	g_free(error->hint);
	g_free(error);
}

void error_log_debug(struct error *error)
{
	if (error)
		log_debug("%s", error->message);
	error_free(error);
}

void error_keep_first(struct error **first, struct error *error)
{
	if (*first)
		error_log_debug(error);
	else
		*first = error;
}

bool failed(struct error *error)
{
	bool has_failed = error != NULL;

	error_log_debug(error);
	return has_failed;
}
