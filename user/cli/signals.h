/* The signals that steer a trace, turned into something that its loop can wait for. */
#pragma once

#include <stdbool.h>

/*
 * Catches SIGTSTP and the signals that would end heaptap, faults aside. With a command, signals go
 * to the relay too, but for SIGTSTP and SIGUSR1. Returns a descriptor to wait on.
 */
int signals_catch(bool has_command);
/* The number of the next one that was caught, or 0. */
int signals_next(void);
/* Stops heaptap as an uncaught SIGTSTP would. */
void signals_suspend(void);
