/*
 * An ELF file of any class and architecture. It may be hostile, and may shrink while it is open.
 * Addresses are the file's own virtual addresses. One thread at a time may use an elf_file.
 */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/error.h"

struct elf_file;

struct error *elf_file_open(const char *path, struct elf_file **out);
/* Takes fd, also on failure. The ELF file starts at `start`, which is not 0 inside an APK. */
struct error *elf_file_adopt(int fd, uint64_t start, const char *name, struct elf_file **out);
void elf_file_close(struct elf_file *file);
DEFINE_AUTO(elf_file, elf_file_close)

/* Closes the descriptors of the file and its debug file, but keeps caches. Reads then fail. */
void elf_file_suspend(struct elf_file *file);
/* Takes a new descriptor of the same bytes. */
void elf_file_resume(struct elf_file *file, int fd);
/* Frees the file's symbols and debug data. */
void elf_file_unload(struct elf_file *file);

const char *elf_file_name(const struct elf_file *file);
int elf_file_fd(const struct elf_file *file);
uint64_t elf_file_start(const struct elf_file *file);
/* Widened to 64 bits and in our byte order, whatever the file's class. */
const Elf64_Ehdr *elf_file_header(const struct elf_file *file);
const Elf64_Phdr *elf_file_segments(const struct elf_file *file, size_t *count);
/* The first segment of a type, or NULL. */
const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type);
bool elf_file_section(struct elf_file *file, const char *name, Elf64_Shdr *section);

/* Offsets count from the start of the descriptor, as those of mappings and uprobes do. */
bool elf_file_offset_of(const struct elf_file *file, uint64_t address, uint64_t *offset);
bool elf_file_address_of(const struct elf_file *file, uint64_t offset, uint64_t *address);
/* Returns how many bytes could be read. */
size_t elf_file_read(const struct elf_file *file, uint64_t address, void *buffer, size_t size);
bool elf_file_read_all(const struct elf_file *file, uint64_t address, void *buffer, size_t size);

/* Saves system calls where small reads follow one another. Initialize with zeros. */
struct elf_window {
	uint64_t address;
	size_t size;
	uint8_t bytes[512];
};

/* As elf_file_read(). */
size_t elf_window_read(struct elf_window *window, const struct elf_file *file, uint64_t address,
		       void *buffer, size_t size);

/* The payload of the first such note in a PT_NOTE segment. */
bool elf_file_note(struct elf_file *file, const char *owner, uint32_t type, uint64_t *address,
		   size_t *size);
/* In hexadecimal, or NULL. Lives as long as the file. */
const char *elf_file_build_id(struct elf_file *file);
