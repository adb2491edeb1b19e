/* Records of Android's event log, as `logcat -B` writes them. */
#pragma once

#include "report/view/view.h"

void eventlog_write(const struct view *view, FILE *out);
