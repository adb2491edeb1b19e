/* Reports the ends of threads, and exits through libc. Any other exit may hide an exec. */
#pragma once

void exit_hooks_start(void);
