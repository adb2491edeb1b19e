#include "memory/scan/python/types.h"

#include "memory/scan/python/view.h"

/* These are the same in every version. */
#define MIN_TYPE_BYTES 408
#define TYPE_NAME 24
#define TYPE_ITEM_BYTES 40
#define HAS_VALUES_AFTER_FIELDS (1U << 2)
#define HAS_WORDS_BEFORE_LINKS (1U << 3 | 1U << 4)
#define IS_COLLECTED (1U << 14)
#define IS_INT (1U << 24)
#define MAKES_TYPES (1U << 31)

#define MAX_METACLASSES 8

bool python_may_be_type(const struct scan_modules *modules, const struct block_set *blocks,
			uint64_t address)
{
	bool is_start;

	if (address % WORD_BYTES)
		return false;
	if (block_set_find(blocks, address + MIN_TYPE_BYTES - 1, NULL) == NO_BLOCK)
		return scan_module_at(modules, address);
	block_set_find(blocks, address, &is_start);
	return block_set_size_at(blocks,
				 is_start ? address : address - PYTHON_LINK_WORDS * WORD_BYTES) >=
	       MIN_TYPE_BYTES;
}

/* Its metaclasses must lead to `type`, which is its own. */
static bool is_type(struct python_memory *memory, uint64_t address)
{
	for (int i = 0; i < MAX_METACLASSES; i++) {
		const uint64_t metaclass = python_word(memory, address + PYTHON_OBJECT_TYPE);

		if (!python_is_alive(python_word(memory, address)) ||
		    !(python_word(memory, metaclass + PYTHON_TYPE_FLAGS) & MAKES_TYPES))
			return false;
		if (metaclass == address)
			return true;
		address = metaclass;
	}
	return false;
}

/* The page after the name's last may be absent. */
static size_t read_name(struct process_memory *memory, uint64_t address, char *name, size_t size)
{
	const size_t first = MIN(size, round_up(address + 1, memory->pages.page_bytes) - address);

	if (process_memory_read(memory, address, name, size))
		return size;
	return process_memory_read(memory, address, name, first) ? first : 0;
}

char *python_type_read(const struct scan_modules *modules, struct process_memory *process,
		       uint64_t address, struct python_type *type)
{
	struct python_memory memory = { process };

	if (!is_type(&memory, address))
		return NULL;

	const uint64_t flags = python_word(&memory, address + PYTHON_TYPE_FLAGS);
	const uint64_t place = python_word(&memory, address + TYPE_NAME);
	const struct scan_module *module = scan_module_at(modules, place);
	const Elf64_Phdr *segment = module ? scan_module_segment(module, place) : NULL;
	char name[PYTHON_NAME_BYTES];
	const size_t size =
		segment && !(segment->p_flags & PF_W)
			? elf_file_read(module->elf, place - module->bias, name, sizeof(name))
			: read_name(process, place, name, sizeof(name));

	/* A type that was freed or renamed meanwhile may have left its name's place to data. */
	if (!size || !is_type(&memory, address) ||
	    python_word(&memory, address + TYPE_NAME) != place)
		return NULL;
	type->is_collected = flags & IS_COLLECTED;
	type->header_words = type->is_collected ? PYTHON_LINK_WORDS : 0;
	if (flags & HAS_WORDS_BEFORE_LINKS)
		type->header_words += PYTHON_MAX_HEADER_WORDS - PYTHON_LINK_WORDS;
	if (!type->is_collected && flags & (IS_INT | PYTHON_TYPE_IS_STR | PYTHON_TYPE_IS_BYTES)) {
		type->fixed_bytes = PYTHON_OBJECT_WORDS * WORD_BYTES;
	} else if (!(flags & HAS_VALUES_AFTER_FIELDS)) {
		type->fixed_bytes = python_word(&memory, address + PYTHON_TYPE_BYTES);
		type->item_bytes = python_word(&memory, address + TYPE_ITEM_BYTES);
	}
	return *name ? g_utf8_make_valid(name, (gssize)strnlen(name, size)) : NULL;
}
