/*
 * Passes our signals on to the command, unless it got them as well. Nothing in a signal tells
 * whether it was sent to us alone or to our process group or cgroup. So a process of ours waits in
 * both, under another name, and sends the command only what it has not received itself.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

void relay_start(pid_t command);
/* For a signal handler. It does nothing unless the relay was started. */
void relay_pass_on(const siginfo_t *signal);
/* Whether this child of ours is the relay, and so none of the command's descendants. */
bool is_relay(pid_t pid);
void relay_stop(void);
