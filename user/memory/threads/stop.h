/* Keeps all threads of a process stopped. They run on if heaptap dies. */
#pragma once

#include "base/error.h"
#include "memory/threads/sample.h"

struct process_stop;

/* Threads that heaptap traces already are left as they are. */
struct error *process_stop_begin(pid_t pid, struct process_stop **out);
void process_stop_end(struct process_stop *stop);

/* NULL for a thread that this stop does not hold, or that is stuck inside the kernel. */
const struct thread_registers *process_stop_registers(const struct process_stop *stop, pid_t tid);
