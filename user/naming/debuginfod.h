/* Debug files on demand, from the servers in DEBUGINFOD_URLS. */
#pragma once

#include "profile/stacks.h"

/*
 * Brings the debug files of these struct module into the cache, where every search for one looks.
 * Says on stderr what it could not get. Returns whether any file is new. Does nothing unless
 * DEBUGINFOD_URLS is set. It gives up once cancel_fd, which may be -1, is readable.
 */
bool debuginfod_fetch(const GArray *modules, int cancel_fd);
