/* A live view of a trace, on the terminal. See docs/top.md. */
#pragma once

#include "trace/trace.h"

struct top;

/* Leaves the terminal as it is until the first turn. The title must outlive the view. */
struct error *top_open(const char *title, struct top **out);
/* Only once the trace has been finished. */
void top_close(struct top *top);
DEFINE_AUTO(top, top_close)

/* Callbacks for a session's display, with the view as context. */

/* Takes the keys that were pressed, and draws what is new. False once the user has had enough. */
bool top_turn(void *context, struct trace *trace);
/* The same for a trace that has ended, with a message that stays above the last figures. */
bool top_show_end(void *context, const struct profile *profile, const char *message);
/* Gives the terminal back, until the next turn. */
void top_leave(void *context);
