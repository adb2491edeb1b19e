/*
 * The program never sees our two variables: they leave its environment as it starts, and join that
 * of each program that it starts, for as long as heaptap is there.
 */
#pragma once

#include "agent/preload/library.h"

/* The loader takes a library for one that it has if their paths match, so no other is spelt so. */
#define LENT_PATH_PREFIX "/proc/self/./fd/"

/* The value of a variable, or NULL. */
const char *environment_get(char *const *environment, const char *name);

/* Takes out our variables, and closes the descriptor that the library was loaded through. */
bool environment_take_ticket(char **environment, struct ticket *ticket);

/* The bytes that environment_extend() needs. */
size_t environment_room(char *const *environment);
char **environment_extend(char *const *environment, const char *library_path, void *room);

/* The same for a shell's command line, by a shell that sets the variables and starts another. */
size_t command_room(const char *command);
void command_extend(const char *command, const char *library_path, char *room);
