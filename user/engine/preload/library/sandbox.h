/* A seccomp filter that was written for the program alone may kill it for a call of ours. */
#pragma once

#include <stdbool.h>

/* Whether a program that inherits this process's filters could start the library safely. */
bool sandbox_admits_library(void);
