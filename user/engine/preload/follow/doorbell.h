/*
 * heaptap's side of the session. A thread turns the targets' futex into a descriptor that can be
 * polled, and shows them that heaptap is alive while its reader is busy.
 */
#pragma once

#include "agent/shared/protocol.h"
#include "base/error.h"

struct doorbell;

struct error *doorbell_new(struct doorbell **out);
/* Targets then stop recording, as they do when heaptap is killed. */
void doorbell_close(struct doorbell *doorbell);
void doorbell_free(struct doorbell *doorbell);

int doorbell_session_fd(const struct doorbell *doorbell);
/* Readable once it has rung. */
int doorbell_fd(const struct doorbell *doorbell);
/* Before going idle: lets it ring again. If it had rung, returns true: look for work once more. */
bool doorbell_reset(struct doorbell *doorbell);

/* How many of the targets' calls have not got through since the last time of asking. */
uint32_t doorbell_take_missed_calls(struct doorbell *doorbell);
/* Returns false when there are no more. */
bool doorbell_take_note(struct doorbell *doorbell, union exit_note *note);
