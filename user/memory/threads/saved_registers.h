/* The registers that the kernel has saved for a process's threads, read through BPF. */
#pragma once

#include <glib.h>

#include "memory/threads/sample.h"

/*
 * A new array of struct saved_thread. It is empty without privileges, without the kernel's BTF,
 * and before Linux 5.15. A thread that is on a CPU has the registers of its last entry into the
 * kernel; `refreshes` makes each such thread give up its CPU for a moment first.
 */
GArray *saved_registers_read(pid_t pid, bool refreshes);
