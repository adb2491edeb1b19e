#include "engine/bpf/follow/allocator_code.h"

#include <sys/mman.h>

#include "base/units.h"
#include "elf/symbols/symbols.h"
#include "engine/bpf/follow/images.h"
#include "memory/allocators/glibc/state.h"

/* An upper bound on the code of glibc's malloc.c, which holds free and also makes arenas. */
#define GLIBC_MALLOC_BYTES (32 * KIB)

/* Name prefixes of the functions that call mmap for an allocator that is linked into a program. */
static const struct {
	enum allocator allocator;
	const char *prefix;
} mappers[] = {
	{ ALLOCATOR_JEMALLOC, "je_" },
	{ ALLOCATOR_JEMALLOC, "_rjem_" },
	{ ALLOCATOR_JEMALLOC, "os_pages_" },
	{ ALLOCATOR_JEMALLOC, "pages_commit_impl" },
	{ ALLOCATOR_MIMALLOC, "mi_" },
	{ ALLOCATOR_MIMALLOC, "_mi_" },
	{ ALLOCATOR_MIMALLOC, "unix_mmap" },
	{ ALLOCATOR_TCMALLOC, "_ZN8tcmalloc" },
	{ ALLOCATOR_TCMALLOC, "_ZN16MmapSysAllocator" },
	{ ALLOCATOR_TCMALLOC, "_ZN16SbrkSysAllocator" },
	{ ALLOCATOR_SCUDO, "_ZN5scudo" },
};

static bool is_in_mapper(struct object *object, uint64_t address)
{
	const enum allocator allocator = object_traits(object)->own_allocator;
	struct elf_function function;

	if (!object_is_intact(object) || !elf_function_at(object->elf, address - 1, &function))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(mappers); i++)
		if (mappers[i].allocator == allocator &&
		    g_str_has_prefix(function.name, mappers[i].prefix))
			return true;
	return false;
}

/* Nothing else in glibc reserves addresses in this way. Newer versions drop MAP_NORESERVE. */
static bool reserves_glibc_arena(const struct object_traits *traits, uint64_t address,
				 const struct map_call *call)
{
	if (call->action != CALL_MMAP || call->arguments[2] != PROT_NONE ||
	    call->arguments[3] & MAP_STACK ||
	    !(call->arguments[3] & MAP_NORESERVE || call->arguments[1] % GLIBC_HEAP_BYTES == 0))
		return false;
	FOR_EACH(const struct entry_point, entry, traits->entry_points)
		if (entry->shape.allocator == ALLOCATOR_GLIBC && entry->shape.action == CALL_FREE &&
		    MAX(address, entry->address) - MIN(address, entry->address) <
			    GLIBC_MALLOC_BYTES)
			return true;
	return false;
}

void allocator_code_judge(const struct image *image, uint64_t caller, struct map_call *call)
{
	FOR_EACH(const struct code_mapping, code, state_of(image)->probed) {
		if (caller < code->start || caller >= code->end)
			continue;

		const struct object_traits *traits = object_traits(code->object);

		call->by_allocator |= is_allocator_library(traits) ||
				      reserves_glibc_arena(traits, caller - code->bias, call);
		/* A program's own allocator may share a wrapper of mmap with the rest of it. */
		if (traits->own_allocator == ALLOCATOR_NONE ||
		    traits->own_allocator == ALLOCATOR_OTHER)
			return;
		call->caller = caller;
		call->by_allocator =
			call->by_allocator || is_in_mapper(code->object, caller - code->bias);
		return;
	}
}
