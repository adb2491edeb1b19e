#include "memory/allocators/in_use.h"

#include <link.h>

#include "elf/linkage.h"
#include "memory/process_memory.h"
#include "profile/figures.h"
#include "target/allocator.h"

/* The loader leaves the address of its struct r_debug in the program's dynamic segment. */
static uint64_t first_link(struct process_memory *memory, const struct code_mapping *program)
{
	const Elf64_Phdr *dynamic = elf_find_segment(program->object->elf, PT_DYNAMIC);

	if (!dynamic)
		return 0;
	for (uint64_t entry = program->bias + dynamic->p_vaddr;; entry += sizeof(Elf64_Dyn)) {
		const uint64_t tag = process_memory_word(memory, entry);

		if (tag == DT_NULL)
			return 0;
		if (tag == DT_DEBUG)
			return process_memory_word(
				memory,
				process_memory_word(memory, entry + offsetof(Elf64_Dyn, d_un)) +
					offsetof(struct r_debug, r_map));
	}
}

/* The loader lists its files in the order in which it searches them. `offers` is by load bias. */
static enum allocator first_offer(struct process_memory *memory, const struct code_mapping *program,
				  GHashTable *offers)
{
	uint64_t link = first_link(memory, program);
	enum allocator offer = ALLOCATOR_NONE;

	while (link && !offer) {
		const uint64_t bias =
			process_memory_word(memory, link + offsetof(struct link_map, l_addr));

		offer = GPOINTER_TO_UINT(g_hash_table_lookup(offers, GSIZE_TO_POINTER(bias)));
		link = process_memory_word(memory, link + offsetof(struct link_map, l_next));
	}
	return offer;
}

/* memory is that of a core, or NULL for a live process. */
static enum allocator choose(pid_t pid, struct process_memory *memory, const GArray *code_mappings)
{
	g_autoptr(GHashTable) offers = g_hash_table_new(NULL, NULL);
	const struct code_mapping *program = NULL;
	enum allocator likeliest = ALLOCATOR_NONE;

	FOR_EACH(const struct code_mapping, code, code_mappings) {
		if (!code->object || is_preload_library(code))
			continue;

		const struct object_traits *traits = object_traits(code->object);
		const enum allocator offer = traits->exported_malloc;

		if (traits->is_program && traits->own_allocator != ALLOCATOR_NONE)
			return traits->own_allocator;
		if (traits->is_program)
			program = code;
		if (!offer)
			continue;
		g_hash_table_insert(offers, GSIZE_TO_POINTER(code->bias), GUINT_TO_POINTER(offer));
		/* As a rule any library goes before libc; of two, the first loaded lies higher. */
		if (!likeliest || !allocator_is_libc(offer))
			likeliest = offer;
	}
	if (!program || g_hash_table_size(offers) < 2)
		return likeliest;

	AUTO(process_memory) *live = memory ? NULL : process_memory_open_unlisted(pid);

	return first_offer(memory ?: live, program, offers) ?: likeliest;
}

enum allocator allocator_in_use(pid_t pid, const GArray *code_mappings)
{
	return choose(pid, NULL, code_mappings);
}

static bool has_unreadable_file(const GArray *mappings)
{
	FOR_EACH(const struct code_mapping, code, mappings)
		if (code->object && !code->object->elf)
			return true;
	return false;
}

struct error *allocator_of_process(pid_t pid, enum allocator *allocator)
{
	AUTO(object_cache) *objects = object_cache_new();
	g_autoptr(GArray) mappings = NULL;

	TRY(object_cache_scan_untraced(objects, pid, &mappings));
	*allocator = allocator_in_use(pid, mappings);
	/* Only root can open a library that an upgrade has replaced. */
	if (*allocator == ALLOCATOR_GLIBC && has_unreadable_file(mappings))
		*allocator = ALLOCATOR_NONE;
	return NULL;
}

bool process_has_go(pid_t pid)
{
	AUTO(object_cache) *objects = object_cache_new();
	g_autoptr(GArray) mappings = NULL;

	return !failed(object_cache_scan_untraced(objects, pid, &mappings)) &&
	       code_has_go(mappings);
}

struct error *allocator_of_core(struct memory_request *request)
{
	AUTO(process_memory) *memory = NULL;

	TRY(process_memory_open(request, 0, &memory));

	const GArray *mappings = process_memory_files(memory)->code;
	const enum allocator allocator = choose(0, memory, mappings);

	request->allocator = allocator_is_libc(allocator) && has_unreadable_file(mappings)
				     ? ALLOCATOR_NONE
				     : allocator;
	return NULL;
}
