/*
 * What both sides of the preload engine ask of the kernel and the processor. Inside a target, libc
 * is of no use: it may not be ready yet, a sanitizer may stand in front of it, and it sets errno.
 */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>

/* A multiple of every page size. */
#define LARGEST_PAGE 65536
#define CACHE_LINE 64

#define LOAD(variable, order) atomic_load_explicit(&(variable), memory_order_##order)
#define STORE(variable, value, order) \
	atomic_store_explicit(&(variable), value, memory_order_##order)

/* SYSCALL(close, fd) returns the result, or an errno below zero. */
#define SYSCALL(...) SYSCALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYSCALL_PADDED(name, a, b, c, d, e, f, ...) \
	SYSTEM_CALL(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#ifdef INSIDE_TARGET
/* Gives -EPERM for a call that the target's own seccomp filters would not allow. */
long guarded_system_call(long number, long a, long b, long c, long d, long e, long f);
#define SYSTEM_CALL guarded_system_call
#else
#define SYSTEM_CALL system_call
#endif

#ifdef __aarch64__

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = a;
	register long x1 __asm__("x1") = b;
	register long x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d;
	register long x4 __asm__("x4") = e;
	register long x5 __asm__("x5") = f;

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
}

/* The processor's own clock. The shift leaves room to tell apart events within one of its ticks. */
static inline uint64_t ticks_now(void)
{
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks << 4;
}

static inline uint64_t ticks_after_loads(void)
{
	__asm__ volatile("isb" : : : "memory");
	return ticks_now();
}

#else

static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}

/* The processor's own clock. */
static inline uint64_t ticks_now(void)
{
	return __builtin_ia32_rdtsc();
}

static inline uint64_t ticks_after_loads(void)
{
	__asm__ volatile("lfence" : : : "memory");
	return ticks_now();
}

#endif

/* Sleeps while a word of shared memory has this value, for less than a second. */
static inline void futex_wait(_Atomic uint32_t *word, uint32_t value, long timeout_ns)
{
	const struct timespec timeout = { .tv_nsec = timeout_ns };

	SYSCALL(futex, word, FUTEX_WAIT, value, &timeout);
}

static inline void futex_wake(_Atomic uint32_t *word)
{
	SYSCALL(futex, word, FUTEX_WAKE, 1);
}
