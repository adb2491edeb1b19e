/* Scoped release, beside GLib's g_autofree and g_autoptr. */
#pragma once

#include <stdio.h>
#include <unistd.h>

static inline void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static inline void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
#define AUTO_FCLOSE __attribute__((cleanup(close_stream)))

/* Defines NAME_cleanup for AUTO(NAME), given the destructor of struct NAME. */
#define DEFINE_AUTO(name, destroy)                              \
	static inline void name##_cleanup(struct name **object) \
	{                                                       \
		destroy(*object);                               \
	}
#define AUTO(name) __attribute__((cleanup(name##_cleanup))) struct name
