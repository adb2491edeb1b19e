/* The hooks of mmap and its kin. libc's internal calls, such as its malloc's, bypass them. */
#include <stdarg.h>
#include <unistd.h>

#include "agent/preload/call_steps.h"
#include "agent/preload/readable.h"

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

static void note(struct map_body call, const struct caller *caller)
{
	if (!is_counting())
		return;
	call.caller = caller->pc;
	call.is_nested = is_inner_call(caller);
	if (call.is_nested || call.action == CALL_MUNMAP || call.action == CALL_MADVISE)
		write_record(RECORD_MAP_CALL, &call);
	else
		write_with_stack(RECORD_MAP_CALL, &call, caller);
}

#define NOTE(kind, outcome, ...)                                \
	note((struct map_body){ .action = (kind),               \
				.result = (uint64_t)(outcome),  \
				.arguments = { __VA_ARGS__ } }, \
	     &CALLER)

EXPORTED void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *result = UNMAPPING(flags & MAP_FIXED, address, size,
				 NEXT(mmap)(address, size, protection, flags, fd, offset));

	if (readable_pages && result != MAP_FAILED && protection & PROT_READ &&
	    (flags & (MAP_ANONYMOUS | MAP_TYPE | MAP_HUGETLB)) == (MAP_ANONYMOUS | MAP_PRIVATE))
		readable_add((uint64_t)result, size);
	NOTE(CALL_MMAP, result, (uint64_t)address, size, protection, flags);
	return result;
}

EXPORTED void *mmap64(void *address, size_t size, int protection, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));

/* Noted first, since another thread may be given the range before the call has returned. */
EXPORTED int munmap(void *address, size_t size)
{
	const bool is_valid = size && (uint64_t)address % NEXT(getpagesize)() == 0;

	NOTE(CALL_MUNMAP, is_valid ? 0 : -1, (uint64_t)address, size);
	return UNMAPPING(true, address, size, NEXT(munmap)(address, size));
}

EXPORTED int mprotect(void *address, size_t size, int protection)
{
	return UNMAPPING(!(protection & PROT_READ), address, size,
			 NEXT(mprotect)(address, size, protection));
}

EXPORTED void *mremap(void *address, size_t old_size, size_t size, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);

	void *wanted = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
	void *result = UNMAPPING(true, address, old_size,
				 NEXT(mremap)(address, old_size, size, flags, wanted));

	va_end(rest);
	NOTE(CALL_MREMAP, result, (uint64_t)address, old_size, size, flags);
	return result;
}

EXPORTED int madvise(void *address, size_t size, int advice)
{
	const int result = UNMAPPING(advice == MADV_DONTFORK || advice == MADV_GUARD_INSTALL,
				     address, size, NEXT(madvise)(address, size, advice));

	NOTE(CALL_MADVISE, result, (uint64_t)address, size, advice);
	return result;
}

EXPORTED int brk(void *end)
{
	const int result = NEXT(brk)(end);

	NOTE(CALL_BRK, result, (uint64_t)end);
	return result;
}

EXPORTED void *sbrk(intptr_t increment)
{
	void *result = NEXT(sbrk)(increment);

	NOTE(CALL_SBRK, result, increment);
	return result;
}
