/*
 * The library that runs inside a target. It calls no allocator, takes no lock, holds no descriptor
 * and keeps its working memory off the target's stacks.
 */
#pragma once

#include "agent/shared/channel.h"
#include "agent/shared/protocol.h"

#define EXPORTED __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden")))
#define HOT_INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/*
 * Leak checkers and garbage collectors search the library's variables for pointers too, and would
 * take a block for reachable. A second call restores the address.
 */
HOT_INLINE uint64_t disguised(uint64_t address)
{
	return ~address;
}

/* Private zeroed memory, or NULL. */
static inline void *map_private(size_t size)
{
	const long address = SYSCALL(mmap, NULL, size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

	return address < 0 ? NULL : (void *)address;
}

/* Who called a hook. */
struct caller {
	uint64_t pc;
	uint64_t sp;
	uint64_t fp;
};

#define CALLER                                                                                    \
	((struct caller){ (uint64_t)__builtin_return_address(0), (uint64_t)__builtin_dwarf_cfa(), \
			  *(uint64_t *)__builtin_frame_address(0) })

/* The allocator's functions, behind the hooks. */
struct real_functions {
	void *malloc, *calloc, *realloc, *free;
	void *posix_memalign, *aligned_alloc, *memalign, *valloc, *pvalloc;
	void *reallocarray; /* NULL before glibc 2.26 */
};

/* What a fork's child inherits. */
struct library {
	bool is_started;
	bool is_forked; /* since the last exec */
	bool has_no_clock;
	struct ticket ticket;
	struct trace_session *session; /* NULL unless heaptap follows this process */
	struct channel_settings settings;
	void *main_thread;	/* the thread pointer */
	pthread_key_t exit_key; /* whose destructor notes the end of a thread */
	int (*set_key)(pthread_key_t key, const void *value); /* NULL without libpthread */
};

enum image_state {
	IMAGE_NEW,
	IMAGE_JOINING,
	IMAGE_COUNTED,
	IMAGE_UNCOUNTED,
};

/* What the kernel wipes in a fork's child, however the child was made. */
struct image_data {
	_Alignas(LARGEST_PAGE) _Atomic enum image_state state;
	pid_t pid;
	struct channel *channel;
	_Atomic bool has_threads;
	_Atomic uint32_t code_changes;
	_Atomic uint32_t announced_code_changes;

	_Alignas(CACHE_LINE) _Atomic uint64_t last_stamp;
	_Atomic uint32_t next_reused;
	_Atomic int32_t unmappings; /* that are under way; see readable.h */

	struct ring_writer *_Atomic writers[MAX_RINGS];
};

/* The call of the allocator that a thread is in. */
struct outer_call {
	uint64_t sp;			 /* or 0 */
	const struct redirect *throwing; /* set for operator new, which runs the program's code */
};

struct thread {
	/* Bytes to go until the next sample. Only quick_gap lets a hook skip all other work. */
	uint64_t quick_gap;
	uint64_t guarded_gap;
	uint64_t random;
	struct outer_call outer;
	struct ring_writer *writer;
	bool has_no_writer;
	int32_t unmappings; /* its share of the image's */
};

/* Just above the main thread's frames. Before 2.36, `ld.so CMD` leaves __libc_stack_end stale. */
extern char **_dl_argv;

extern HIDDEN struct real_functions real;
extern HIDDEN struct library library;
extern HIDDEN struct image_data image;
extern HIDDEN __thread struct thread thread __attribute__((tls_model("initial-exec")));

/* Starts the library, or a fork's image, unless that has been done. True if calls are counted. */
bool image_join(void);

HOT_INLINE bool is_counting(void)
{
	return LIKELY(LOAD(image.state, acquire) == IMAGE_COUNTED) || image_join();
}
