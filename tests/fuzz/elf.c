/* fuzz-elf SEED ROUNDS FILE: damages the file at random, and calls all of user/elf on it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "elf/dwarf/debug_files.h"
#include "elf/dwarf/sections.h"
#include "elf/symbols/symbols.h"

/* Enough for a table to be indexed. */
#define LOOKUPS 48
#define EDGE_BYTES 3000

static size_t below(GRand *random, size_t limit)
{
	return g_rand_int(random) % limit;
}

/* Headers are at both ends of a file. */
static size_t pick_position(GRand *random, size_t size)
{
	const size_t near_edge = below(random, MIN(size, EDGE_BYTES));
	const size_t positions[] = { near_edge, size - 1 - near_edge, below(random, size) };

	return positions[below(random, G_N_ELEMENTS(positions))];
}

static void damage(GRand *random, int fd, size_t size)
{
	const uint64_t extremes[] = { 0, 1, 0xff, INT32_MAX, INT64_MAX, UINT64_MAX, -16, size };

	for (size_t count = 1 + below(random, 12); count--;) {
		const size_t width = 1 << below(random, 4);
		const uint64_t value = g_rand_boolean(random)
					       ? extremes[below(random, G_N_ELEMENTS(extremes))]
					       : g_rand_int(random);

		g_assert_cmpint(pwrite(fd, &value, width, pick_position(random, size) & -width), >,
				0);
	}
	if (!below(random, 16))
		g_assert_no_errno(ftruncate(fd, below(random, size)));
}

static void note_address(const struct elf_symbol *symbol, void *addresses)
{
	if (symbol->size && symbol->type == STT_FUNC)
		g_array_append_val(addresses, symbol->address);
}

static void read_name(const struct elf_symbol *symbol, void *total_length)
{
	*(size_t *)total_length += strlen(symbol->name);
}

static size_t look_up(struct elf_file *file, uint64_t address)
{
	struct source_frames place;
	struct elf_function function;
	uint8_t code[16];

	elf_file_read(file, address, code, sizeof(code));
	elf_source_at(file, address, &place);
	for (size_t i = 0; i < place.count; i++) {
		g_free(g_strdup(place.frames[i].function));
		g_free(g_strdup(place.frames[i].file));
	}
	if (!elf_function_at(file, address, &function))
		return 0;
	g_assert_cmpuint(function.offset, <, function.size);
	g_free(elf_demangle(function.name));
	return 1;
}

/* Returns the number of hits. */
static size_t exercise(GRand *random, int fd, const char *path, const GArray *addresses)
{
	AUTO(elf_file) *file = NULL;
	size_t hits = 0, size = 0;
	uint64_t note;

	if (failed(elf_file_adopt(fd, 0, path, &file)))
		return 0;
	elf_file_note(file, "GNU", NT_GNU_ABI_TAG, &note, &size);
	if (g_rand_boolean(random))
		elf_find_debug_file(file, &(struct debug_search){ .path = path });
	for (int i = 0; i < LOOKUPS; i++)
		hits += look_up(file,
				g_array_index(addresses, uint64_t, below(random, addresses->len)) +
					below(random, 8));
	elf_each_symbol(file, read_name, &size);
	elf_each_stripped_symbol(file, read_name, &size);
	dwarf_copy_free(dwarf_copy_frames(file));
	return hits;
}

int main(int argc, char **argv)
{
	g_assert_cmpint(argc, ==, 4);

	g_autoptr(GRand) random = g_rand_new_with_seed(strtoul(argv[1], NULL, 0));
	g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autofree char *contents = NULL;
	AUTO(elf_file) *original = NULL;
	size_t size, hits = 0;

	g_assert_true(g_file_get_contents(argv[3], &contents, &size, NULL));
	g_assert_null(elf_file_open(argv[3], &original));
	elf_each_symbol(original, note_address, addresses);
	elf_each_stripped_symbol(original, note_address, addresses);
	for (unsigned long round = strtoul(argv[2], NULL, 0); round--;) {
		const int fd = memfd_create("damaged", MFD_CLOEXEC);

		g_assert_cmpint(write(fd, contents, size), ==, size);
		damage(random, fd, size);
		hits += exercise(random, fd, argv[3], addresses);
	}
	printf("%zu hits\n", hits);
	return 0;
}
