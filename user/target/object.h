/* The ELF files that targets have mapped. Each is opened once, and kept open to name frames. */
#pragma once

#include "elf/file.h"
#include "target/files.h"

struct object {
	uint32_t index;		  /* from 0, in the order of discovery */
	char *path;		  /* as the target sees it; "[vdso]"; "base.apk!lib/x/libfoo.so" */
	struct elf_file *elf;	  /* NULL if the file could not be read */
	struct target_root *root; /* where its debug files are */
	struct object_traits *traits; /* see target/allocator.h */
	bool is_unreadable; /* it was there, but we were refused or had no descriptor left */
	uint64_t size;	    /* of the file when we opened it */
	struct timespec modified;
};

/* False once the file has been written over in place: its bytes are no longer those that ran. */
bool object_is_intact(const struct object *object);

/* An executable mapping. */
struct code_mapping {
	uint64_t start;
	uint64_t end;
	uint64_t bias;	       /* an address in the process, less the same address in the file */
	struct object *object; /* NULL for anonymous code */
};

struct object_cache;

struct object_cache *object_cache_new(void);
void object_cache_free(struct object_cache *cache);
DEFINE_AUTO(object_cache, object_cache_free)

/* A file of our own that targets map. It has no name, so only root could open it through them. */
void object_cache_lend(struct object_cache *cache, int fd);

/* Finds the object behind an executable mapping of the process. The cache owns it. */
struct code_mapping object_cache_resolve(struct object_cache *cache, pid_t pid,
					 struct target_root *root, const struct mapping *mapping);
/* An array of struct code_mapping: all that the process has now, by address. */
struct error *object_cache_scan(struct object_cache *cache, pid_t pid, struct target_root *root,
				GArray **mappings);
