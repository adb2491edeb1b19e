#include "engine/preload/channel/memory_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/address_limit.h"
#include "base/cleanup.h"
#include "base/embed.h"
#include "target/allocator.h"

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

#define SEALABLE (MFD_CLOEXEC | MFD_ALLOW_SEALING)
#define FIXED_SIZE (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW)

EMBED(preload_library, "preload.so");

struct error *library_file_open(int *fd)
{
	const ssize_t size = preload_library_end - preload_library;
	AUTO_CLOSE int file = memfd_create(LIBRARY_NAME, SEALABLE | MFD_EXEC);

	/* The kernel is too old to know the flag, or refuses it and yet lets code be mapped. */
	if (file < 0)
		file = memfd_create(LIBRARY_NAME, SEALABLE);
	if (file < 0 || write(file, preload_library, size) != size ||
	    fcntl(file, F_ADD_SEALS, FIXED_SIZE | F_SEAL_WRITE))
		return error_errno(errno, "cannot put the preload library in memory");
	*fd = g_steal_fd(&file);
	return NULL;
}

struct error *shared_memory_new(const char *name, size_t file_bytes, size_t mapped_bytes, int *fd,
				void **memory)
{
	AUTO_CLOSE int file = memfd_create(name, SEALABLE);
	void *start = MAP_FAILED;

	if (address_limit_is_near(2 * mapped_bytes))
		return error_hint(error_new("heaptap's own ulimit -v or -d leaves too little room"),
				  ADDRESS_LIMIT_HINT);
	if (file >= 0 && !ftruncate(file, file_bytes) && !fcntl(file, F_ADD_SEALS, FIXED_SIZE))
		start = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (start == MAP_FAILED)
		return error_errno(errno, "cannot make memory to share with the command");
	madvise(start, mapped_bytes, MADV_DONTDUMP);
	*fd = g_steal_fd(&file);
	*memory = start;
	return NULL;
}
