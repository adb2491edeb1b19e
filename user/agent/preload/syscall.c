/* Hooks syscall() and prctl(), by which a program can exec, wait, exit or install a filter. */
#include <linux/prctl.h>
#include <linux/seccomp.h>
#include <unistd.h>

#include "agent/preload/readable.h"
#include "agent/preload/seccomp.h"
#include "agent/preload/symbols.h"
#include "agent/preload/wait.h"
#include "agent/preload/writer.h"

/* How much stack is probed before a filter can forbid the probing. */
#define STACK_RESERVE_BYTES (256U << 10)

typedef long (*wrapper)(long, long, long, long, long, long, long);

/* The hooks take every argument that a caller might pass, so they cannot use libc's prototypes. */
EXPORTED long hooked_prctl(long option, long a, long b, long c, long d) __asm__("prctl");
EXPORTED long hooked_syscall(long number, long a, long b, long c, long d, long e,
			     long f) __asm__("syscall");

/* Reading the processor's clock is about to be fatal. */
static void stop_counting(void)
{
	if (is_counting())
		image.channel->dropped_records++;
	image.state = IMAGE_UNCOUNTED;
	library.has_no_clock = true;
}

static void enter_strict_mode(void)
{
	stop_counting();
	seccomp_forbid_everything();
}

static void learn_filter(const struct sock_fprog *filter)
{
	const uint64_t sp = (uint64_t)__builtin_dwarf_cfa();
	const bool can_read =
		is_readable((uint64_t)filter) && is_readable((uint64_t)filter->filter);
	struct ring_writer *writer = can_read && is_counting() ? writer_acquire(sp) : NULL;

	if (writer) {
		walker_owns(&writer->walker, sp - STACK_RESERVE_BYTES);
		writer_release(writer);
	}
	if (filter)
		seccomp_learn_filter(can_read ? filter : NULL);
}

static void watch_prctl(int option, long mode, long filter)
{
	if (option == PR_SET_SECCOMP && mode == SECCOMP_MODE_FILTER)
		learn_filter((const struct sock_fprog *)filter);
	else if (option == PR_SET_SECCOMP && mode == SECCOMP_MODE_STRICT)
		enter_strict_mode();
	else if (option == PR_SET_TSC && mode == PR_TSC_SIGSEGV)
		stop_counting();
}

long hooked_prctl(long option, long a, long b, long c, long d)
{
	watch_prctl(option, a, b);
	return NEXT_AS(wrapper, "prctl")(option, a, b, c, d, 0, 0);
}

static wrapper next_syscall(void)
{
	return NEXT_AS(wrapper, "syscall");
}

static long wait4_by_number(long pid, int *status, long options, long usage)
{
	const struct wait_call wait_call = wait_call_begin();

	status = status ?: &(int){ 0 };
	return wait_call_end_wait(
		wait_call, next_syscall()(SYS_wait4, pid, (long)status, options, usage, 0, 0),
		status);
}

static long waitid_by_number(long type, long id, siginfo_t *child, long options, long usage)
{
	const struct wait_call wait_call = wait_call_begin();

	child = child ?: &(siginfo_t){ 0 };
	return wait_call_end_waitid(
		wait_call, next_syscall()(SYS_waitid, type, id, (long)child, options, usage, 0),
		child);
}

long hooked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if (number == SYS_execve)
		return execve((const char *)a, (char **)b, (char **)c);
	if (number == SYS_execveat)
		return execveat(a, (const char *)b, (char **)c, (char **)d, e);
	if (number == SYS_wait4)
		return wait4_by_number(a, (int *)b, c, d);
	if (number == SYS_waitid)
		return waitid_by_number(a, b, (siginfo_t *)c, d, e);
	if (number == SYS_exit_group)
		_exit(a);
	if (number == SYS_prctl)
		watch_prctl(a, b, c);
	else if (number == SYS_seccomp && (int)a == SECCOMP_SET_MODE_FILTER)
		learn_filter((const struct sock_fprog *)c);
	else if (number == SYS_seccomp && (int)a == SECCOMP_SET_MODE_STRICT && !(int)b)
		enter_strict_mode();
	return UNMAPPING(number == SYS_munmap || number == SYS_mremap || number == SYS_mprotect, a,
			 b, next_syscall()(number, a, b, c, d, e, f));
}
