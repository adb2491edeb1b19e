#include "memory/core/loader_list.h"

#include <limits.h>
#include <link.h>

#define MAX_FILES 4096
#define MAX_DATA_WORDS (1 << 20)

static uint64_t word_at(const struct core_file *core, uint64_t address)
{
	uint64_t word;

	return core_file_read(core, address, &word, sizeof(word)) ? word : 0;
}

/* NULL at the end of the core's segments, and at a gap. */
static struct core_segment *next_segment(const struct core_file *core,
					 const struct core_segment *segment)
{
	return core_segment_at(core, segment->mapping.end);
}

/* The program's dynamic segment, which is somewhere in its data, leads to struct r_debug. */
static uint64_t find_first_link(const struct core_file *core, const struct core_segment *segment)
{
	for (size_t words = 0; segment; segment = next_segment(core, segment))
		for (uint64_t at = 0; at < segment->stored_bytes && words < MAX_DATA_WORDS;
		     at += sizeof(uint64_t), words++) {
			const uint64_t entry = segment->mapping.start + at;
			const uint64_t debug =
				word_at(core, entry) == DT_DEBUG
					? word_at(core, entry + offsetof(Elf64_Dyn, d_un))
					: 0;
			const uint64_t link =
				debug ? word_at(core, debug + offsetof(struct r_debug, r_map)) : 0;

			if (link && entry - word_at(core, link + offsetof(struct link_map, l_ld)) <
					    core->page_bytes)
				return link;
		}
	return 0;
}

static char *text_at(struct core_file *core, uint64_t address)
{
	char text[PATH_MAX] = "";

	for (size_t i = 0;
	     i < sizeof(text) - 1 && core_file_read(core, address + i, &text[i], 1) && text[i];)
		i++;
	return g_string_chunk_insert(core->names, text);
}

/* A file ends with the writable segment that holds its dynamic segment, or that follows it. */
static void name_file(struct core_file *core, struct core_segment *segment, uint64_t dynamic,
		      char *name)
{
	const uint64_t start = segment ? segment->mapping.start : 0;

	for (; segment && !segment->mapping.inode && dynamic >= start;
	     segment = next_segment(core, segment)) {
		struct mapping *mapping = &segment->mapping;

		if (mapping->start > dynamic && !mapping->writable)
			return;
		mapping->name = name;
		mapping->inode = g_str_hash(name) + UINT64_C(1);
		mapping->offset = mapping->start - start;
		segment->dynamic = dynamic;
		if (mapping->end > dynamic && mapping->writable)
			return;
	}
}

/* The loader's own name lies in the program's code, which a core leaves out. */
static char *library_name(struct core_file *core, uint64_t address)
{
	char *name = text_at(core, address);

	return *name ? name
		     : g_string_chunk_insert(core->names, core->machine == EM_AARCH64
								  ? "ld-linux-aarch64.so.1"
								  : "ld-linux-x86-64.so.2");
}

void name_from_loader_list(struct core_file *core, uint64_t program_headers, uint64_t program_name)
{
	struct core_segment *program = core_segment_at(core, program_headers);
	uint64_t link = find_first_link(core, program);

	for (int i = 0; link && i < MAX_FILES; i++) {
		const uint64_t bias = word_at(core, link + offsetof(struct link_map, l_addr));
		const uint64_t name = word_at(core, link + offsetof(struct link_map, l_name));

		name_file(core, i ? core_segment_at(core, bias) : program,
			  word_at(core, link + offsetof(struct link_map, l_ld)),
			  i ? library_name(core, name) : text_at(core, program_name));
		link = word_at(core, link + offsetof(struct link_map, l_next));
	}
}
