#include "cli/trace_options.h"
#include "serve/access.h"
#include "serve/server.h"

#define DEFAULT_PORT "9779"

static struct serve_settings {
	struct listen_address address;
	const char *token_file;
	struct trace_settings trace;
} settings = { .trace = TRACE_SETTINGS_DEFAULT };

static const struct option_spec options[] = {
	{ "listen", 'l', OPTION_CUSTOM, offsetof(struct serve_settings, address), "[ADDR:]PORT",
	  .help = "Where to listen (default: 127.0.0.1:" DEFAULT_PORT ")",
	  .parse = listen_address_parse },
	{ "token-file", 0, OPTION_TEXT, offsetof(struct serve_settings, token_file), "FILE",
	  .help = "Trace only for requests that bear the token in FILE" },
	{ 0 },
};

static struct error *serve(char **operands, int *status G_GNUC_UNUSED)
{
	g_autofree char *token = NULL;

	settings.trace.no_leak_check = settings.trace.no_readings = true;
	TRY(trace_options_check(&settings.trace));
	if (!settings.address.length)
		TRY(listen_address_parse(DEFAULT_PORT, &settings.address));
	if (settings.token_file)
		TRY(access_load_token(settings.token_file, &token));
	return server_run(operands, &settings.address, token, &settings.trace);
}

COMMAND(.name = "serve", .question = QUESTION_GROWTH, .rank = 3, .operands = "TARGET...",
	.summary = "Serve Prometheus metrics, and pprof profiles on request",
	.description =
		"/metrics gives each TARGET's RSS, mallinfo and ledger, with no probes attached. "
		"/debug/pprof/heap?seconds=N traces for that request alone, within the overhead "
		"limit. With --inject, the sampling never stops and a request is answered at once. "
		"With several targets, add &target=TARGET. A name is followed through "
		"restarts. Root, heaptap's own user and the target's may ask for a trace, from "
		"this machine. With --token-file, only those who send the token may.",
	.examples = "heaptap serve redis-server\n"
		    "heaptap serve --inject redis-server\n"
		    "heaptap serve redis-server nginx --listen 0.0.0.0:" DEFAULT_PORT
		    " --token-file token\n"
		    "go tool pprof 'http://127.0.0.1:" DEFAULT_PORT
		    "/debug/pprof/heap?seconds=10'\n",
	.min_operands = 1, .max_operands = ANY_NUMBER,
	.groups = { { options, 0 },
		    { trace_options, offsetof(struct serve_settings, trace) },
		    { overhead_options, offsetof(struct serve_settings, trace) } },
	.settings = &settings, .run = serve);
