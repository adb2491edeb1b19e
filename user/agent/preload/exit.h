/* The ways in which a program ends through libc. Any other end may hide an exec; see roll.h. */
#pragma once

void farewell_start(void);
