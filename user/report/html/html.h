#pragma once

#include <stdio.h>

#include "report/view/view.h"

/* One page that works offline. See docs/html.md. */
void html_write(const struct view *view, FILE *out);
