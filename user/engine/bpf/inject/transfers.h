/* A pause makes a blocking write return early, with only a part of its bytes sent. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Waits a while until no thread is in such a call, or keeps entering one. Disturbs no thread. */
struct error *transfers_await_end(pid_t pid);
