#include "agent/preload/redirect.h"

#include <string.h>
#include <sys/auxv.h>

#include "agent/preload/calls.h"
#include "agent/preload/sanitizer.h"
#include "agent/preload/symbols.h"

#define MAX_OTHER_DETOURS 2

static struct redirect redirects[MAX_REDIRECTS];

struct detour {
	uint64_t function;
	uint64_t hook;
};

/* An ifunc takes two detours: for the resolver, and for the function that the resolver picks. */
static struct detour detours[2 * MAX_REDIRECTS + MAX_OTHER_DETOURS];
static uint32_t detour_count;
/* A large program has a million references, and nearly all fall outside of these bounds. */
static uint64_t lowest_function = UINT64_MAX, highest_function;

/* clang-format off */
#define SIXTEEN(each, high)                                                                    \
	each(high##0) each(high##1) each(high##2) each(high##3) each(high##4) each(high##5)     \
	each(high##6) each(high##7) each(high##8) each(high##9) each(high##a) each(high##b)     \
	each(high##c) each(high##d) each(high##e) each(high##f)
#define EVERY_HOOK(each)                                                                       \
	SIXTEEN(each, 0x0) SIXTEEN(each, 0x1) SIXTEEN(each, 0x2) SIXTEEN(each, 0x3)             \
	SIXTEEN(each, 0x4) SIXTEEN(each, 0x5) SIXTEEN(each, 0x6) SIXTEEN(each, 0x7)             \
	SIXTEEN(each, 0x8) SIXTEEN(each, 0x9) SIXTEEN(each, 0xa) SIXTEEN(each, 0xb)             \
	SIXTEEN(each, 0xc) SIXTEEN(each, 0xd) SIXTEEN(each, 0xe) SIXTEEN(each, 0xf)
/* clang-format on */

#define DEFINE_HOOK(index)                                                                         \
	static struct result_words hook_##index(uint64_t a, uint64_t b, uint64_t c, uint64_t d,    \
						uint64_t e, uint64_t f)                            \
	{                                                                                          \
		if (UNLIKELY(redirects[index].shape.allocator == ALLOCATOR_SANITIZER) && ({        \
			    sanitizer_announce_redirected(                                         \
				    &redirects[index], (uint64_t[]){ a, b, c, d, e, f }, &CALLER); \
		    }))                                                                            \
			return ((entry_function)redirects[index].address)(a, b, c, d, e, f);       \
		return call_redirected(&redirects[index], (uint64_t[]){ a, b, c, d, e, f },        \
				       &CALLER);                                                   \
	}
#define NAME_HOOK(index) hook_##index,

EVERY_HOOK(DEFINE_HOOK)

static const entry_function hooks[MAX_REDIRECTS] = { EVERY_HOOK(NAME_HOOK) };

void *redirect_function(void *function, void *hook)
{
	const uint64_t address = (uint64_t)function;

	if (function) {
		detours[detour_count++] = (struct detour){ address, (uint64_t)hook };
		lowest_function = address < lowest_function ? address : lowest_function;
		highest_function = address > highest_function ? address : highest_function;
	}
	return function;
}

/* 0 unless the address is that of a function to hook. */
static uint64_t hook_for(uint64_t address)
{
	if (address < lowest_function || address > highest_function)
		return 0;
	for (uint32_t i = 0; i < detour_count; i++)
		if (detours[i].function == address)
			return detours[i].hook;
	return 0;
}

static bool holds(const struct dl_phdr_info *object, const Elf64_Phdr *segment, uint64_t address)
{
	return address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz;
}

static int protection_at(const struct dl_phdr_info *object, uint64_t address, uint64_t page_bytes)
{
	int protection = PROT_READ;

	for (unsigned i = 0; i < object->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &object->dlpi_phdr[i];

		/* The loader leaves the last page of this segment writable, unless it is full. */
		if (segment->p_type == PT_GNU_RELRO &&
		    holds(object, segment, address | (page_bytes - 1)))
			return PROT_READ;
		if (segment->p_type == PT_LOAD && holds(object, segment, address))
			protection |= (segment->p_flags & PF_W ? PROT_WRITE : 0) |
				      (segment->p_flags & PF_X ? PROT_EXEC : 0);
	}
	return protection;
}

static void overwrite(const struct dl_phdr_info *object, void *place, const void *value,
		      size_t size)
{
	const uint64_t page_bytes = LIBC(getauxval)(AT_PAGESZ);
	const uint64_t page = (uint64_t)place & -page_bytes;
	const uint64_t length = (uint64_t)place + size - page;
	const int protection = protection_at(object, (uint64_t)place, page_bytes);

	if (SYSCALL(mprotect, page, length, protection | PROT_WRITE))
		return;
	memcpy(place, value, size);
	SYSCALL(mprotect, page, length, protection);
}

static bool has_detours(const struct dl_phdr_info *object)
{
	for (unsigned i = 0; i < object->dlpi_phnum; i++)
		for (uint32_t j = 0; j < detour_count; j++)
			if (holds(object, &object->dlpi_phdr[i], detours[j].function))
				return true;
	return false;
}

/* For lazy binding, dlsym() and libraries that are opened later. */
static void redirect_symbols(const struct dl_phdr_info *object, const struct dynamic_tables *tables)
{
	for (size_t i = symbol_count(tables); i--;) {
		Elf64_Sym *symbol = &tables->symbols[i];
		const uint64_t hook = hook_for(object->dlpi_addr + symbol->st_value);
		const unsigned type = ELF64_ST_TYPE(symbol->st_info);

		if (!hook || (type != STT_FUNC && type != STT_GNU_IFUNC))
			continue;

		Elf64_Sym hooked = *symbol;

		hooked.st_info = ELF64_ST_INFO(ELF64_ST_BIND(symbol->st_info), STT_FUNC);
		hooked.st_value = hook - object->dlpi_addr;
		overwrite(object, symbol, &hooked, sizeof(hooked));
	}
}

static void redirect_references(const struct dl_phdr_info *object, const Elf64_Rela *relocations,
				size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const size_t index = ELF64_R_SYM(relocations[i].r_info);
		void *word = (void *)(object->dlpi_addr + relocations[i].r_offset);
		uint64_t bound;

		/* A copy relocation may be of a variable that is shorter than a word. */
		if (!index || (uint64_t)word % sizeof(bound))
			continue;
		__builtin_memcpy(&bound, word, sizeof(bound));

		const uint64_t hook = hook_for(bound);

		if (hook)
			overwrite(object, word, &hook, sizeof(hook));
	}
}

static int redirect_object(struct dl_phdr_info *object, __attribute__((unused)) size_t size,
			   __attribute__((unused)) void *context)
{
	for (unsigned i = 0; i < object->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &object->dlpi_phdr[i];

		if (segment->p_type != PT_DYNAMIC)
			continue;

		const struct dynamic_tables tables = dynamic_tables(
			object->dlpi_addr, (Elf64_Dyn *)(object->dlpi_addr + segment->p_vaddr));

		if (has_detours(object))
			redirect_symbols(object, &tables);
		for (size_t j = 0; j < 2; j++)
			redirect_references(object, tables.relocations[j].entries,
					    tables.relocations[j].count);
	}
	return 0;
}

void redirect_entry_points(const struct redirect *entries, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		redirects[i] = entries[i];
		redirect_function((void *)entries[i].address, hooks[i]);
		if (entries[i].is_resolver)
			redirects[i].address = (uint64_t)redirect_function(
				resolve_ifunc((void *)entries[i].address), hooks[i]);
	}
	LIBC(dl_iterate_phdr)(redirect_object, NULL);
}
