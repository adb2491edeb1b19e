/* Rules for Go code, from the frame sizes in Go's own table. */
#pragma once

#include "bpf/goroutine.h"
#include "elf/file.h"
#include "unwind/rule.h"

/* False outside Go code. */
bool go_rule(struct elf_file *file, uint64_t address, struct unwind_rule *rule);
/* By the file's own addresses. All zeros if the file has no Go that calls C. */
struct go_process go_process_of(struct elf_file *file);
