/* Turns SIGCHLD, which any thread may get, into a descriptor that wakes the trace loop. */
#pragma once

void child_signals_listen(void);
/* An eventfd; -1 until child_signals_listen(). */
int child_signals_fd(void);

/* The signals that the calling thread gets go to this eventfd instead. */
void child_signals_divert(int fd);
/* Wakes the trace loop as a signal would. */
void child_signals_pass_on(void);
