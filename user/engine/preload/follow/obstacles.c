#include "engine/preload/follow/obstacles.h"

const char *obstacle_reason(unsigned obstacle)
{
	static const char *const reasons[OBSTACLE_COUNT] = {
		[OBSTACLE_STATIC] = "it is linked statically, so it loads no library",
		[OBSTACLE_OTHER_LIBC] = "it uses a libc other than glibc",
		[OBSTACLE_OTHER_MACHINE] = "it is built for another kind of processor",
		[OBSTACLE_PRIVILEGED] =
			"it is setuid or otherwise privileged, so its loader preloads nothing",
		[OBSTACLE_UNREADABLE] = "its file cannot be read",
		[OBSTACLE_LISTING] = "it was only asked to list its libraries",
		[OBSTACLE_OTHER_TRACE] = "another heaptap is tracing it",
		[OBSTACLE_SANDBOX] = "its seccomp filter forbids what the preload library needs",
		[OBSTACLE_OUT_OF_REACH] = "the preload library could not be handed to it",
		[OBSTACLE_NO_ROOM] = "its ulimit -v leaves no room for the preload library",
		[OBSTACLE_OWN_MALLOC] = "it has a malloc of its own, which no library can replace",
		[OBSTACLE_NOT_LOADED] = "it did not load the preload library",
		[OBSTACLE_UNANNOUNCED] = "it was started by an untraced program, or without libc",
		[OBSTACLE_TIMED_OUT] = "it gave up waiting for heaptap",
	};

	return reasons[obstacle && obstacle < OBSTACLE_COUNT ? obstacle : OBSTACLE_NOT_LOADED];
}
