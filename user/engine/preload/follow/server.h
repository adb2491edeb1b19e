/* Answers the libraries' requests on heaptap's socket; see protocol.h. */
#pragma once

#include "engine/preload/follow/processes.h"

struct request_server;

/* The server passes the two descriptors on to targets, and does not own them. */
struct error *server_new(struct processes *processes, int session_fd, int library_fd,
			 struct request_server **out);
void server_free(struct request_server *server);

/* Readable when a process has sent a request. */
int server_fd(const struct request_server *server);
void server_advance(struct request_server *server);

/* The NAME=VALUE strings that make the command load the library. */
GStrv server_environment(const struct request_server *server);
