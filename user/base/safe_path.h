/* A name in a folder that is held open, so that no new link can redirect a later write. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct safe_path {
	int folder; /* O_PATH */
	char *name; /* NULL if unset */
};

/*
 * The name need not exist. As root, this refuses a link that another user has made, unless that is
 * the one who ran sudo.
 */
struct error *safe_path_find(const char *text, bool follows_last_link, struct safe_path *path);
struct safe_path safe_path_copy(const struct safe_path *path, const char *name);
void safe_path_clear(struct safe_path *path);

/* Whether root can rely on what this user has made. Always true unless heaptap is root. */
bool is_trusted_owner(uid_t owner);
/* In /proc, links lead to open files and not to paths. */
bool safe_path_is_in_proc(const struct safe_path *path);
