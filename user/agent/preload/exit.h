/* The ways in which a program ends through libc. Any other end may hide an exec; see audit.h. */
#pragma once

void exit_hooks_start(void);
