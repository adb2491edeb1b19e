/* What run, attach and top share: a trace that is steered by signals, saved and reported. */
#pragma once

#include "cli/profile_target.h"
#include "cli/signals.h"
#include "cli/trace_options.h"

struct session_settings {
	struct trace_settings trace;
	const char *output;
	uint64_t checkpoint_ns; /* 0 for the default */
	const char *event_log;
	bool dalvik_tags;
	bool quiet;
};

extern const struct option_spec session_options[];

/* Shows a trace while it runs. */
struct session_display {
	int input_fd;
	bool (*turn)(void *context, struct trace *trace); /* false ends the trace */
	void (*leave)(void *context); /* gives the terminal back, until the next turn */
	/* Shows the finished trace, with a message. False once the user has had enough. */
	bool (*show_end)(void *context, const struct profile *profile, const char *message);
	void *context;
};

struct session {
	const struct session_display *display; /* or NULL */
	const struct session_settings *settings;
	struct started_command *command; /* NULL when attached */
	struct profile_target target;
	struct logd *logd;
	struct trace *trace;
	int signals;
};

/* Checks all that can fail before the trace starts. name and pid are for the default path. */
struct error *session_open(struct session *session, const struct session_settings *settings,
			   const char *name, pid_t pid);
/* Follows session->trace to its end, saves the profile, and reports to the stream. */
struct error *session_complete(struct session *session, FILE *report);
void session_close(struct session *session);
