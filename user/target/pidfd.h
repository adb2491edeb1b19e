/* A pidfd stays with its process, even once the pid has gone to another. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline bool pidfd_is_reaped(int pidfd)
{
	return syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) && errno == ESRCH;
}

#define NO_STATUS (-1)

/* For an ended process. Before Linux 6.15, NO_STATUS if the parent has already reaped it. */
int pidfd_wait_status(int pidfd, pid_t pid, bool is_privileged);
