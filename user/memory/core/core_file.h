/* A core file of the kernel, gcore or QEMU, for x86-64 or arm64. It may be hostile. */
#pragma once

#include "base/cleanup.h"
#include "memory/range.h"
#include "memory/threads/sample.h"
#include "target/maps.h"

struct core_segment {
	struct mapping mapping;
	uint64_t position;     /* of its bytes in the core */
	uint64_t stored_bytes; /* from its start; the rest was left out */
	uint64_t dynamic; /* the address of its file's dynamic segment, if only the loader names the
			     file */
};

struct core_file {
	int fd;
	uint16_t machine;
	uint64_t page_bytes;
	pid_t pid;
	char name[17];
	GArray *segments; /* struct core_segment, by address, with those that gcore only names */
	GArray *threads;  /* struct thread_sample */
	GStringChunk *names;
};

/* Looks only at the first bytes, so a damaged core counts too. */
bool is_core_file(const char *path);

/* Fails if the core is cut short, or was written without the process's private memory. */
struct error *core_file_open(const char *path, struct core_file **out);
void core_file_close(struct core_file *core);
DEFINE_AUTO(core_file, core_file_close)

/* The segment that holds an address, or NULL. */
struct core_segment *core_segment_at(const struct core_file *core, uint64_t address);
/* Reads all of the bytes or fails. */
bool core_file_read(const struct core_file *core, uint64_t address, void *buffer, size_t size);
