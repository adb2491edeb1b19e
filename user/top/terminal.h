/* The terminal under curses. What goes to stderr meanwhile is held back, and shown later. */
#pragma once

#include "base/error.h"

/* Attributes for terminal_print(). Without colour they are plain. */
enum tint {
	TINT_HEAP = 1,
	TINT_RSS,
	TINT_SIZES,
	TINT_ALERT,
};

struct terminal;

/* Leaves the terminal as it is until it is entered. */
struct error *terminal_open(struct terminal **out);
void terminal_close(struct terminal *terminal);

/* Either may be repeated. Leaving prints what was held back. */
void terminal_enter(struct terminal *terminal);
void terminal_leave(struct terminal *terminal);

/* The last line that went to stderr since the previous call, or NULL. The caller frees it. */
char *terminal_take_message(struct terminal *terminal);

/* False while drawing would block, as after Ctrl-S. */
bool terminal_is_ready(void);
bool terminal_is_gone(void);

/* Goes on from the cursor, and cuts the text at the edge. Any bytes may be in it. */
void terminal_print(unsigned attributes, const char *format, ...) G_GNUC_PRINTF(2, 3);
