/* Why a program is not traced, in words. */
#pragma once

#include "agent/shared/program.h"

/* A clause, such as "it is linked statically". The number may be anything that a target sent. */
const char *obstacle_reason(unsigned obstacle);
