#include "agent/preload/exit.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/preload/client.h"
#include "agent/preload/sanitizer.h"
#include "agent/preload/symbols.h"
#include "agent/preload/wait.h"
#include "agent/preload/writer.h"

int __cxa_at_quick_exit(void (*handler)(void), void *dso);

__attribute__((noinline)) static uint64_t stack_pointer(void)
{
	return (uint64_t)__builtin_dwarf_cfa();
}

/* Holds the process until heaptap has read its memory for the last time. */
__attribute__((destructor)) static void report_exit(void)
{
	const pid_t pid = SYSCALL(getpid);
	const bool is_mid_record =
		thread.writer && thread.writer->busy_sp; /* in a signal handler */

	/* The search for lost blocks then finds the callers' registers on the stack. */
	__builtin_unwind_init();
	/* A vfork's child runs in its parent's memory. */
	if (!image.channel || (pid > 0 && pid != image.pid))
		return;
	wait_call_end(wait_call_begin()); /* notices a child that was reaped without libc */
	sanitizer_note_failure();
	image.channel->libc_usage.has_reported_exit = true;
	if (image.state == IMAGE_COUNTED && pid > 0 && !is_mid_record)
		write_and_wait(RECORD_EXITING,
			       &(struct exit_body){ stack_pointer(),
						    (uint64_t)__builtin_thread_pointer() });
}

static void on_thread_exit(__attribute__((unused)) void *value)
{
	const struct thread_body body = describe_thread();

	sanitizer_note_failure();
	if (is_counting())
		write_record(RECORD_THREAD_NAMED, &body);
}

void exit_hooks_start(void)
{
	__typeof__(&pthread_key_create) create_key = LIBC(pthread_key_create);

	if (create_key && !create_key(&library.exit_key, on_thread_exit))
		library.set_key = LIBC(pthread_setspecific);
	LIBC(__cxa_at_quick_exit)(report_exit, NULL);
}

EXPORTED void _exit(int status)
{
	client_note_exit(NOTE_EXITING, SYSCALL(getpid), W_EXITCODE(status & 0xff, 0));
	report_exit();
	NEXT(_exit)(status);
	__builtin_unreachable();
}

EXPORTED void _Exit(int status)
{
	_exit(status);
}

/* The parent exits inside daemon(), where no hook sees it. */
EXPORTED int daemon(int keeps_folder, int keeps_descriptors)
{
	report_exit();
	return NEXT(daemon)(keeps_folder, keeps_descriptors);
}
