/* A name in a folder that is held open, so that nobody can lead a later write elsewhere. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct place {
	int folder; /* O_PATH */
	char *name; /* NULL if there is no place */
};

/*
 * The name need not exist. As root, this refuses a link that another user has made, unless that is
 * the one who ran sudo.
 */
struct error *place_find(const char *path, bool follows_last_link, struct place *place);
struct place place_copy(const struct place *place, const char *name);
void place_clear(struct place *place);

/* Whether root can rely on what this user has made. Other users rely on everyone. */
bool is_trusted_owner(uid_t owner);
/* There, links lead to open files and not to paths. */
bool place_is_in_proc(const struct place *place);
