/* Sends a thread's Python frames, ahead of the record that has its native stack. */
#pragma once

#include "agent/preload/writer.h"

/* Does nothing unless heaptap has found an interpreter. False if frames cannot be read. */
bool python_start(void);

/* False if a record was dropped. */
bool python_put_frames(struct ring_writer *writer);
