/* Stays within ulimit -v and ulimit -d, which heaptap inherits together with its command. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_ADDRESS_LIMIT UINT64_MAX
#define ADDRESS_LIMIT_HINT "raise ulimit -v and ulimit -d, or set them for the command alone"

/* Call first. Under a limit, makes threads reserve less and a failed allocation a plain error. */
void address_limit_start(void);
/* What the tighter of the two limits leaves now, or NO_ADDRESS_LIMIT. */
uint64_t address_limit_room(void);
/* Whether mapping so much more would cut into what is kept for saving and reporting. */
bool address_limit_is_near(uint64_t more_bytes);

/* heaptap's resident memory that no file backs. */
uint64_t own_anonymous_bytes(void);

/* Prints that memory has run out, and ends. */
__attribute__((noreturn)) void address_limit_fail(void);
/* Sets what runs after that error, instead of exit(1). The handler may not allocate or return. */
void address_limit_on_failure(void (*leave)(void));
/* For a handler of SIGABRT: does not return if a library is aborting for lack of memory. */
void address_limit_check_abort(const siginfo_t *signal);
