/* The flags of mmap() for assembly, which cannot include <linux/mman.h> from Linux 6.5 on. */
#pragma once

#include <asm/mman.h>

#define MAP_PRIVATE 2
