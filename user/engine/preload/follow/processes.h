/* The command and its descendants: which image each process is in, and how it ends. */
#pragma once

#include "agent/shared/protocol.h"
#include "engine/engine.h"

struct family;

struct error *family_new(const struct engine_settings *settings, struct family **out);
void family_free(struct family *family);
/* Readable when a process has ended. */
int family_fd(const struct family *family);

bool family_follows_children(const struct family *family);
/* Whether the process is one that we should follow. */
bool family_includes(const struct family *family, pid_t pid);

/* Starts an image for a library that has said hello. Returns its channel's descriptor, or -1. */
int family_welcome(struct family *family, pid_t pid, const struct request *hello);
/* The process is being held just before an exec. */
void family_before_exec(struct family *family, pid_t pid);
bool family_is_being_read(const struct family *family, pid_t pid);
/* The process has become another program, which is to say hello unless there is an obstacle. */
void family_expect(struct family *family, pid_t pid, const char *command, unsigned obstacle);
/* The same for a child that may have come and gone. */
void family_list_untraced(struct family *family, pid_t pid, const char *command, unsigned obstacle);
void family_take_note(struct family *family, union note note);

/* An array of pid_t. Let all that they said be heard before they are buried. */
GArray *family_find_dead(struct family *family);
void family_bury(struct family *family, const GArray *dead);

/* Looks now and then for descendants that we were not told of. */
void family_survey(struct family *family);
/* Counts as losses the programs that may have run unheard so far. */
void family_call_roll(struct family *family);
bool family_is_gone(const struct family *family);
/* Lists as untraced those that have yet to say hello. */
void family_close(struct family *family);
