/* cmocka, with the headers that it needs before it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

#define assert_no_error(call)                                \
	do {                                                 \
		const struct error *unexpected = (call);     \
		if (unexpected)                              \
			fail_msg("%s", unexpected->message); \
	} while (0)
