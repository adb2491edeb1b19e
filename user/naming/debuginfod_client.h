/* One request to the debuginfod servers, made by elfutils' client in a child process. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct download {
	const char *build_id;
	const char *label; /* of the progress line */
	uint64_t deadline_ns;
	int cancel_fd; /* ends the download once it is readable; or -1 */
};

/*
 * Brings a debug file into the cache. The error's errnum is ENOENT if no server has the file, ETIME
 * after the deadline, ECANCELED, or ENOSYS if no client is installed.
 */
struct error *debuginfod_download(const struct download *download);
