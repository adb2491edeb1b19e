/*
 * ASan and LSan judge a block by the stack of its allocation: suppressions match the first frames,
 * and a block that the loader asked for is no leak. So a hook must add no frame. It announces the
 * call and jumps to the sanitizer, which reports the result to a callback in sanitizer.c.
 */
#pragma once

#include "agent/preload/library.h"

struct call;

/* Set by the first report, since a sanitizer makes none while it starts. */
extern HIDDEN bool sanitizer_reports;

void sanitizer_start(void);

/* True if the hook is to jump to the sanitizer. False if the hook must count the call itself. */
bool sanitizer_announce(const struct call *call);
bool sanitizer_announce_redirected(const struct redirect *entry, const uint64_t *arguments,
				   const struct caller *caller);

/* Counts the thread's last call as failed, if no report has followed it. */
void sanitizer_note_failure(void);
