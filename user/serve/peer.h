/* The other end of a TCP connection. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* The user who made the client's socket. Fails unless that is open, and on this machine. */
struct error *peer_find_user(int connection, uid_t *user);
