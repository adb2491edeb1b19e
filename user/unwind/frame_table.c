/*
 * Given a file, libdw would either map it, and die of SIGBUS if it shrank, or read whole sections
 * while stacks queue up. So it is given a small ELF image with only the bytes that it needs.
 */
#include "unwind/frame_table.h"

#include <stdlib.h>

#include "base/units.h"
#include "elf/dwarf/sections.h"
#include "elf/frame_index.h"
#include "elf/symbols/symbols.h"
#include "unwind/frame_check.h"

#define MAX_SECTION_BYTES (256 * MIB)

/* An ELF file with nothing but an .eh_frame. */
struct cfi_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	uint8_t contents[];
};

struct excerpt {
	struct cfi_image *image;
	Elf *elf;
	Dwarf_CFI *cfi;
};

struct frame_table {
	struct elf_file *file;
	struct frame_index *index; /* or NULL */
	struct elf_window fde_window, cie_window;
	struct excerpt function;
	bool has_read_sections;
	struct excerpt eh_frame; /* only if there is no index */
	struct dwarf_copy *debug_frame;
	Dwarf_Frame *frame;
};

static struct cfi_image *image_new(const struct elf_file *file, uint64_t address, size_t size)
{
	struct cfi_image *image = g_malloc0(sizeof(*image) + size);

	image->header = *elf_file_header(file);
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct cfi_image, sections);
	image->header.e_shentsize = sizeof(Elf64_Shdr);
	image->header.e_shnum = G_N_ELEMENTS(image->sections);
	image->header.e_shstrndx = 2;
	image->sections[1] = (Elf64_Shdr){ .sh_name = 1,
					   .sh_type = SHT_PROGBITS,
					   .sh_flags = SHF_ALLOC,
					   .sh_addr = address,
					   .sh_offset = offsetof(struct cfi_image, contents),
					   .sh_size = size };
	image->sections[2] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					   .sh_offset = offsetof(struct cfi_image, names),
					   .sh_size = sizeof(image->names) };
	g_strlcpy(image->names + 1, ".eh_frame", sizeof(image->names) - 1);
	return image;
}

/* Takes ownership of the image. */
static struct excerpt excerpt_open(struct cfi_image *image)
{
	Elf *elf = elf_memory((char *)image, sizeof(*image) + image->sections[1].sh_size);

	return (struct excerpt){ image, elf,
				 frames_are_modest(elf, true) ? dwarf_getcfi_elf(elf) : NULL };
}

static void excerpt_close(struct excerpt *excerpt)
{
	dwarf_cfi_end(excerpt->cfi);
	elf_end(excerpt->elf);
	g_free(excerpt->image);
	*excerpt = (struct excerpt){ 0 };
}

static bool read_entry(const struct frame_table *table, struct elf_window *window, uint64_t address,
		       void *buffer, size_t size)
{
	return elf_window_read(window, table->file, address, buffer, size) == size;
}

/* One FDE at its own address, which it counts from, with its CIE moved up to just before it. */
static struct excerpt read_function(struct frame_table *table, uint64_t fde_address)
{
	struct {
		uint32_t length; /* of what follows it */
		uint32_t cie_distance;
	} fde, cie;

	if (!read_entry(table, &table->fde_window, fde_address, &fde, sizeof(fde)))
		return (struct excerpt){ 0 };

	const uint64_t cie_address = fde_address + sizeof(fde.length) - fde.cie_distance;

	if (!read_entry(table, &table->cie_window, cie_address, &cie, sizeof(cie)) ||
	    fde.length < sizeof(fde.cie_distance) ||
	    MAX(fde.length, cie.length) > MAX_FRAME_ENTRY_BYTES)
		return (struct excerpt){ 0 };

	const size_t cie_size = sizeof(cie.length) + cie.length;
	const size_t fde_size = sizeof(fde.length) + fde.length;
	g_autofree struct cfi_image *image =
		image_new(table->file, fde_address - cie_size, cie_size + fde_size);

	if (!read_entry(table, &table->cie_window, cie_address, image->contents, cie_size) ||
	    !read_entry(table, &table->fde_window, fde_address, image->contents + cie_size,
			fde_size))
		return (struct excerpt){ 0 };
	fde.cie_distance = cie_size + sizeof(fde.length);
	memcpy(image->contents + cie_size, &fde, sizeof(fde));
	return excerpt_open(g_steal_pointer(&image));
}

static struct excerpt read_eh_frame(const struct frame_table *table)
{
	Elf64_Shdr section;

	if (!elf_file_section(table->file, ".eh_frame", &section) ||
	    section.sh_size > MAX_SECTION_BYTES)
		return (struct excerpt){ 0 };

	g_autofree struct cfi_image *image =
		image_new(table->file, section.sh_addr, section.sh_size);

	if (!elf_file_read_all(table->file, section.sh_addr, image->contents, section.sh_size))
		return (struct excerpt){ 0 };
	return excerpt_open(g_steal_pointer(&image));
}

static void read_sections(struct frame_table *table)
{
	if (!table->index)
		table->eh_frame = read_eh_frame(table);
	table->debug_frame = dwarf_copy_frames(table->file);
	if (table->debug_frame && (table->debug_frame->size > MAX_SECTION_BYTES ||
				   !frames_are_modest(table->debug_frame->elf, false)))
		g_clear_pointer(&table->debug_frame, dwarf_copy_free);
	table->has_read_sections = true;
}

struct frame_table *frame_table_open(struct elf_file *file)
{
	struct frame_table *table = g_new0(struct frame_table, 1);

	elf_version(EV_CURRENT);
	table->file = file;
	table->index = frame_index_open(file);
	return table;
}

void frame_table_close(struct frame_table *table)
{
	if (!table)
		return;
	free(table->frame);
	frame_index_close(table->index);
	excerpt_close(&table->function);
	excerpt_close(&table->eh_frame);
	dwarf_copy_free(table->debug_frame);
	g_free(table);
}

static bool interpret(struct frame_table *table, Dwarf_CFI *cfi, uint64_t address)
{
	return cfi && dwarf_cfi_addrframe(cfi, address, &table->frame) == 0;
}

Dwarf_Frame *frame_table_find(struct frame_table *table, uint64_t address)
{
	struct indexed_function function;

	g_clear_pointer(&table->frame, free);
	excerpt_close(&table->function);
	if (frame_index_find(table->index, address, &function))
		table->function = read_function(table, function.fde);
	if (interpret(table, table->function.cfi, address))
		return table->frame;
	if (!table->has_read_sections)
		read_sections(table);
	if (interpret(table, table->eh_frame.cfi, address) ||
	    (table->debug_frame &&
	     interpret(table, dwarf_getcfi(table->debug_frame->dwarf), address)))
		return table->frame;
	return NULL;
}

bool frame_table_starts_at(struct frame_table *table, uint64_t address)
{
	struct indexed_function function;

	if (frame_index_find(table->index, address, &function))
		return function.start == address;
	/* libdw does not tell where an FDE begins, so this finds only those after a gap. */
	return !frame_table_find(table, address - 1) && frame_table_find(table, address);
}

uint64_t frame_table_start_of(struct frame_table *table, uint64_t address)
{
	struct indexed_function indexed;
	struct elf_function named;

	if (frame_index_find(table->index, address, &indexed))
		return indexed.start;
	return elf_function_at(table->file, address, &named) ? named.address : 0;
}
