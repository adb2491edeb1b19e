/* The terms of counting, which the probes share with all of user space. */
#pragma once

#include <linux/types.h>

/* Sizes 0 to 15 have a bin each; then there are eight bins for each power of two. */
#define SIZE_BINS 496

static inline __attribute__((always_inline)) __u32 size_bin(__u64 size)
{
#ifdef __bpf__
	/* No instruction counts leading zeros, and branches would multiply the verifier's work. */
	__u64 shift = 0;

#pragma unroll
	for (__u64 step = 32; step; step /= 2) {
		__u64 above = size >> shift >> step >> 3;

		asm volatile("" : "+r"(above));
		above = -above;
		asm volatile("" : "+r"(above));
		shift += (above >> 63) * step;
	}
#else
	const __u32 shift = 60 - __builtin_clzll(size | 8);
#endif
	return 8 * shift + (size >> shift);
}

/* The smallest size in a bin. */
static inline __u64 bin_floor(__u32 bin)
{
	return bin < 16 ? bin : (__u64)(8 + bin % 8) << (bin / 8 - 1);
}

/* Saved in profiles: add only at the end. */
enum allocator {
	ALLOCATOR_NONE,
	ALLOCATOR_GLIBC,
	ALLOCATOR_MUSL,
	ALLOCATOR_BIONIC,
	ALLOCATOR_JEMALLOC,
	ALLOCATOR_TCMALLOC,
	ALLOCATOR_MIMALLOC,
	ALLOCATOR_SCUDO,
	ALLOCATOR_SANITIZER,
	ALLOCATOR_OTHER, /* defines malloc and free, but is none that we know */
	ALLOCATOR_SNMALLOC,
	ALLOCATOR_RPMALLOC,
	ALLOCATOR_TBB,
	ALLOCATOR_COUNT,
};

/* What a probed function does. */
enum call_action {
	CALL_NONE,
	CALL_ALLOCATE,	    /* returns the block, or NULL */
	CALL_ALLOCATE_INTO, /* posix_memalign: returns 0, and stores the block at pointer_arg */
	CALL_NEW,	    /* returns the block or throws, so it never gets a return probe */
	CALL_REALLOCATE,
	CALL_REALLOCATE_OR_FREE, /* reallocf: frees the block when it fails */
	CALL_RESIZE,		 /* xallocx: in place, and returns the size that it reached */
	CALL_EXPAND,		 /* mi_expand: in place, and returns the block or NULL */
	CALL_FREE,
	CALL_TRIM, /* counts as nothing, but what it calls is the allocator's doing */
	CALL_MMAP,
	CALL_MUNMAP,
	CALL_MREMAP,
	CALL_MADVISE,
	CALL_BRK,
	CALL_SBRK,
	CALL_LOCK_WAIT,	    /* the slow path of a lock that the allocator uses */
	CALL_MARK,	    /* the site of heaptap.h's marks */
	CALL_LOADER_CHANGE, /* the dynamic loader has mapped a library, or is about to unmap one */
	CALL_EXIT,	    /* the process is about to end itself */
	CALL_RET,	    /* not a function, but a return instruction of one of the above */
};

/* How to read one entry point's arguments. They are numbered from 1; 0 stands for none. */
struct call_shape {
	__u8 action;	/* enum call_action */
	__u8 allocator; /* enum allocator */
	__u8 pointer_arg;
	__u8 size_arg;	/* for CALL_FREE, that of a sized free */
	__u8 count_arg; /* multiplies the size */
	/* How far around the entry point there is only the allocator's own code; 0 if unknown. */
	__u8 own_code_below; /* in OWN_CODE_UNITs */
	__u8 own_code_above;
	__u8 function; /* enum allocation_function */
};

#define OWN_CODE_UNIT 4096

/* strdup and the like: the size is that of the string that they return. */
static inline __attribute__((always_inline)) int copies_string(const struct call_shape *shape)
{
	return shape->action == CALL_ALLOCATE && !shape->size_arg;
}

/*
 * Where a process's jemalloc keeps sizes: in a tree from pages to size classes. A jemalloc that was
 * built on a CPU with 57-bit addresses has a deep tree: a level of nodes lies between the root and
 * the leaves, and a leaf's entries have a second word.
 */
struct size_map {
	__u64 root; /* 0 if it is not known */
	__u64 class_sizes;
	__u32 page_shift;
	__u32 is_deep;
};

/* A leaf's entry has the class above the address of a record, or else in its second word. */
#define SIZE_MAP_ADDRESS_BITS 48
#define SIZE_MAP_RECORD_MASK ((1ULL << SIZE_MAP_ADDRESS_BITS) - 1)
#define SIZE_MAP_DEEP_LEVEL_BITS 15
#define SIZE_MAP_DEEP_CLASS_SHIFT 5
#define SIZE_MAP_INLINE static inline __attribute__((always_inline))

SIZE_MAP_INLINE __u64 size_map_level_bits(const struct size_map *map)
{
	return map->is_deep ? SIZE_MAP_DEEP_LEVEL_BITS
			    : (SIZE_MAP_ADDRESS_BITS - map->page_shift) / 2;
}

SIZE_MAP_INLINE __u64 size_map_entry_bytes(const struct size_map *map)
{
	return sizeof(__u64) << map->is_deep;
}

/* The leaves are level 0. */
SIZE_MAP_INLINE __u64 size_map_index(const struct size_map *map, __u64 level, __u64 address)
{
	const __u64 bits = size_map_level_bits(map);

	return address >> (map->page_shift + level * bits) & ((1ULL << bits) - 1);
}

SIZE_MAP_INLINE __u64 size_map_root_offset(const struct size_map *map, __u64 address)
{
	return size_map_index(map, 1 + map->is_deep, address) * sizeof(__u64);
}

SIZE_MAP_INLINE __u64 size_map_node_offset(const struct size_map *map, __u64 address)
{
	return size_map_index(map, 1, address) * sizeof(__u64);
}

SIZE_MAP_INLINE __u64 size_map_leaf_offset(const struct size_map *map, __u64 address)
{
	return size_map_index(map, 0, address) * size_map_entry_bytes(map);
}

/* One thread's calls since we first saw it. */
struct thread_counts {
	__u64 allocations;
	__u64 allocated_bytes;
	__u64 frees;
	__u64 freed_bytes;
	__u64 failed;
	/* The highest allocated_bytes - freed_bytes since the thread's previous mark. */
	__s64 high_water_bytes;
};

#define THREAD_NAME_BYTES 16
#define REGION_NAME_BYTES 128
