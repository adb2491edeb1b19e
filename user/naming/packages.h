/* The packages that would give a distribution's programs and libraries their names. */
#pragma once

#include "profile/profile.h"

/* Names the debug packages of those struct module that this machine has, in the same build. */
void packages_add_notice(struct profile *profile, const GArray *modules);
