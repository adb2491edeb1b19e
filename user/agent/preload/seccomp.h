/* A seccomp filter that was written for the program alone may kill it for the library's calls. */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

/* Call these before the system call, which may bind other threads at once. NULL: unreadable. */
void seccomp_learn_filter(const struct sock_fprog *filter);
void seccomp_forbid_everything(void);

/* Whether a program that inherits this process's filters could start the library safely. */
bool seccomp_admits_library(void);
