/*
 * The program never sees heaptap's two variables. They are removed from its environment at the
 * start, and added to the environment of each program that it starts while heaptap is alive.
 */
#pragma once

#include "agent/preload/library.h"

/* The loader skips a library whose path is already loaded, so this spelling must be unique. */
#define LENT_PATH_PREFIX "/proc/self/./fd/"

/* The value of a variable, or NULL. */
const char *environment_get(char *const *environment, const char *name);

/* Removes heaptap's variables, and closes the descriptor that the library was loaded through. */
bool environment_take_ticket(char **environment, struct ticket *ticket);

/* The bytes that environment_extend() needs. */
size_t environment_room(char *const *environment);
char **environment_extend(char *const *environment, const char *library_path, void *room);

/* The same for a shell's command line, by a shell that sets the variables and starts another. */
size_t command_room(const char *command);
void command_extend(const char *command, const char *library_path, char *room);
