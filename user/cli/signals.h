/* The signals that steer a trace, turned into something that its loop can wait for. */
#pragma once

#include <stdbool.h>

struct caught_signal {
	int number;
	bool from_terminal; /* then the whole job has got it, and not just we */
};

/* Catches those that ask us to end or to pause, and SIGUSR1. Returns a descriptor to wait on. */
int signals_catch(void);
bool signals_next(struct caught_signal *caught);
