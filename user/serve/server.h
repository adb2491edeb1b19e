/* Prometheus metrics, and pprof profiles on request. See docs/serve.md. */
#pragma once

#include "serve/listener.h"
#include "trace/trace.h"

/* Serves until SIGINT, SIGTERM or SIGHUP. targets ends with NULL. token may be NULL. */
struct error *server_run(char *const *targets, const struct listen_address *address,
			 const char *token, const struct trace_settings *settings);
