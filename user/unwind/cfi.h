/* Compiles a file's call frame information into rules. Opening it reads next to nothing. */
#pragma once

#include "elf/file.h"
#include "unwind/rule.h"

struct cfi;

/* The file must outlive the result. A file without CFI, or of another machine, is accepted. */
struct cfi *cfi_open(struct elf_file *file);
void cfi_close(struct cfi *cfi);
DEFINE_AUTO(cfi, cfi_close)

/* The address is the file's own, and is what a cursor holds: a return address less one. */
struct unwind_rule cfi_rule(struct cfi *cfi, uint64_t address);
