/* The ELF files that targets have mapped. Each is one object, however often it is opened. */
#pragma once

#include "elf/file.h"
#include "target/files.h"

enum object_use {
	USE_NONE,
	USE_BY_OTHER_MOUNT, /* it is mapped, but not through the mount that we keep busy */
	USE_MAPPED,
};

struct object {
	uint32_t index;		  /* from 0, in the order of discovery */
	char *path;		  /* as the target sees it; "[vdso]"; "base.apk!lib/x/libfoo.so" */
	struct elf_file *elf;	  /* NULL if the file could not be read */
	struct target_root *root; /* where its debug files are; NULL once it is closed */
	struct object_traits *traits; /* see target/allocator.h */
	bool is_unreadable; /* it was there, but we were refused or had no descriptor left */
	uint64_t size;	    /* of the file when we opened it */
	struct timespec modified;

	struct object_cache *cache;
	struct file_identity identity;
	bool is_held; /* a target's file that we have open */
	bool has_probes;
	bool has_gate_jumps; /* in some process, so only its functions' starts take probes */
	enum object_use use; /* as found since the last look at all files */
	bool was_used;	     /* before that look */
};

/* False while the file is closed, and once its bytes are no longer those that ran. */
bool object_is_intact(const struct object *object);
/* The same through another descriptor of the file, on any thread. */
bool object_is_intact_at(const struct object *object, int fd);
bool object_is_deleted(const struct object *object);
/* Whether the file is on the mount of heaptap's root folder, which nobody can unmount. */
bool object_is_on_root_mount(const struct object *object);

/* Closes a held file. Its headers, its traits and all else that was read stay. */
void object_close(struct object *object);
/* Takes fd, and reads through it from now on if it is of the same, unchanged file. */
void object_reopen(struct object *object, struct target_root *root, int fd);

/* An executable mapping. */
struct code_mapping {
	uint64_t start;
	uint64_t end;
	uint64_t bias;	       /* an address in the process, less the same address in the file */
	struct object *object; /* NULL for anonymous code */
};

/* Whether one of an array of struct code_mapping has Go's runtime. */
bool code_has_go(const GArray *code_mappings);

struct object_cache;

struct object_cache *object_cache_new(void);
void object_cache_free(struct object_cache *cache);
DEFINE_AUTO(object_cache, object_cache_free)

/* Registers a memfd of heaptap's that targets map. Only root could open it through /proc. */
void object_cache_lend(struct object_cache *cache, int fd);

/* Takes a file that was found by other means, as for a core. elf may be NULL. */
struct object *object_cache_adopt(struct object_cache *cache, const char *path,
				  struct elf_file *elf);

/* struct object *: the files that are open, the oldest first. */
const GPtrArray *object_cache_held(const struct object_cache *cache);

/* Finds the object behind an executable mapping of the process. The cache owns the object. */
struct code_mapping object_cache_resolve(struct object_cache *cache, pid_t pid,
					 struct target_root *root, const struct mapping *mapping);
/* An array of struct code_mapping: all that the process has now, by address. */
struct error *object_cache_scan(struct object_cache *cache, pid_t pid, struct target_root *root,
				GArray **mappings);
/* The same, through the process's own root. */
struct error *object_cache_scan_untraced(struct object_cache *cache, pid_t pid, GArray **mappings);
