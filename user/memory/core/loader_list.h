/* Names a core's segments from the dynamic loader's list, for QEMU's cores, which name no file. */
#pragma once

#include "memory/core/core_file.h"

/* The two addresses are those of AT_PHDR and AT_EXECFN. */
void name_from_loader_list(struct core_file *core, uint64_t program_headers, uint64_t program_name);
