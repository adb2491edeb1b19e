/* Who may start a trace. A trace slows its target, and shows the target's functions and paths. */
#pragma once

#include <event2/http.h>
#include <sys/types.h>

#include "base/error.h"

/* Stands for a client that may trace the processes of every user. */
#define ANY_OWNER ((uid_t)-1)

/* The caller frees the token. */
struct error *access_load_token(const char *path, char **token);
struct error *access_check_token(struct evhttp_request *request, const char *token);

/* Finds whose processes the client may trace, from the user that the kernel says it is. */
struct error *access_identify(struct evhttp_request *request, uid_t *owner);
/* Fails unless every user id of the process is the owner's. A process that has ended passes. */
struct error *access_check_process(pid_t pid, uid_t owner);
