/* Which Python frame a site is blamed on. */
#pragma once

#include "report/view/call_tree.h"

/* Whose code a frame is. A later one is blamed before an earlier one. */
enum python_origin {
	NOT_PYTHON,
	PYTHON_STANDARD,
	PYTHON_WITHOUT_FILE, /* from exec(), or from python -c */
	PYTHON_PACKAGE,
	PYTHON_OWN,
};

/* file may be NULL. */
enum python_origin python_origin_of(const char *file);

/* If the call's stack has Python frames, makes the innermost of the user's own its culprit. */
void python_blame(struct view_call *call);
