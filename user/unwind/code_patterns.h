/* Recognizes, by their instructions, the frames at which a stack begins or a signal came in. */
#pragma once

#include "elf/file.h"

/* Addresses are the file's own, and pc is a return address. */

/* Whether pc leads to the system call that ends a signal handler. */
bool code_returns_from_signal(const struct elf_file *file, uint64_t pc);
/* Whether the instruction before pc may be a call. */
bool code_follows_call(const struct elf_file *file, uint64_t pc);
/* Whether pc is in a program's entry code, or in libc's, which calls main or a thread's routine. */
bool code_is_outermost(struct elf_file *file, uint64_t pc);
