#include "profile/scan.h"

const char *scan_doubt_name(enum scan_doubt doubt)
{
	static const char *const names[] = {
		[SCAN_DOUBT_NONE] = "none",	      [SCAN_DOUBT_DISGUISED] = "disguised",
		[SCAN_DOUBT_CACHED] = "cached",	      [SCAN_DOUBT_MOVING] = "moving",
		[SCAN_DOUBT_REGISTERS] = "registers", [SCAN_DOUBT_UNREAD] = "unread",
		[SCAN_DOUBT_RUNTIME] = "runtime",
	};

	return doubt < G_N_ELEMENTS(names) ? names[doubt] : NULL;
}
