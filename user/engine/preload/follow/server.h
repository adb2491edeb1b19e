/* heaptap's socket; see protocol.h. */
#pragma once

#include "engine/preload/follow/processes.h"

struct server;

/* It passes the descriptors on to the targets, and does not own them. */
struct error *server_new(struct family *family, int session_fd, int library_fd,
			 struct server **out);
void server_free(struct server *server);

/* Readable when a process has something to say. */
int server_fd(const struct server *server);
void server_advance(struct server *server);

/* The NAME=VALUE strings that make the command load the library. */
GStrv server_environment(const struct server *server);
