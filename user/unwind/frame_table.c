/*
 * Given a file, libdw would either map it, and die of SIGBUS if it shrank, or read whole sections
 * while stacks queue up. So it is given a small ELF image with only the bytes that it needs.
 */
#include "unwind/frame_table.h"

#include <dwarf.h>
#include <stdlib.h>

#include "base/units.h"

#define MAX_ENTRY_BYTES (16 * MIB)
#define MAX_SECTION_BYTES (256 * MIB)

/* An ELF file of one section. */
struct image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[32];
	uint8_t contents[];
};

struct excerpt {
	struct image *image;
	Elf *elf;
	Dwarf *dwarf; /* for .debug_frame; it then owns the CFI */
	Dwarf_CFI *cfi;
};

/* The start of .eh_frame_hdr, in the one encoding that linkers write. */
struct index_header {
	uint8_t format[4];
	int32_t eh_frame;
	uint32_t count;
};

/* Both count from the start of the index. */
struct index_entry {
	int32_t start;
	int32_t fde;
};

struct frame_table {
	struct elf_file *file;
	uint64_t index_address;
	uint32_t index_count; /* 0 if there is no index */
	struct excerpt function;
	bool has_read_sections;
	struct excerpt eh_frame; /* only if there is no index */
	struct excerpt debug_frame;
	Dwarf_Frame *frame;
};

static struct image *image_new(const struct elf_file *file, const char *name, uint64_t address,
			       uint64_t flags, size_t size)
{
	struct image *image = g_malloc0(sizeof(*image) + size);

	image->header = *elf_file_header(file);
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct image, sections);
	image->header.e_shentsize = sizeof(Elf64_Shdr);
	image->header.e_shnum = G_N_ELEMENTS(image->sections);
	image->header.e_shstrndx = 2;
	image->sections[1] = (Elf64_Shdr){ .sh_name = 1,
					   .sh_type = SHT_PROGBITS,
					   .sh_flags = flags,
					   .sh_addr = address,
					   .sh_offset = offsetof(struct image, contents),
					   .sh_size = size };
	image->sections[2] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					   .sh_offset = offsetof(struct image, names),
					   .sh_size = sizeof(image->names) };
	g_strlcpy(image->names + 1, name, sizeof(image->names) - 1);
	return image;
}

/* Takes the image. */
static struct excerpt excerpt_open(struct image *image)
{
	struct excerpt excerpt = {
		.image = image,
		.elf = elf_memory((char *)image, sizeof(*image) + image->sections[1].sh_size),
	};

	if (g_str_equal(image->names + 1, ".eh_frame")) {
		excerpt.cfi = dwarf_getcfi_elf(excerpt.elf);
	} else if (excerpt.elf) {
		excerpt.dwarf = dwarf_begin_elf(excerpt.elf, DWARF_C_READ, NULL);
		excerpt.cfi = dwarf_getcfi(excerpt.dwarf);
	}
	return excerpt;
}

static void excerpt_close(struct excerpt *excerpt)
{
	if (excerpt->dwarf)
		dwarf_end(excerpt->dwarf);
	else
		dwarf_cfi_end(excerpt->cfi);
	elf_end(excerpt->elf);
	g_free(excerpt->image);
	*excerpt = (struct excerpt){ 0 };
}

static bool read_exactly(const struct frame_table *table, uint64_t address, void *buffer,
			 size_t size)
{
	return elf_file_read(table->file, address, buffer, size) == size;
}

static void find_index(struct frame_table *table)
{
	static const uint8_t format[] = { 1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
					  DW_EH_PE_datarel | DW_EH_PE_sdata4 };
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(table->file, &count);
	struct index_header header;

	for (size_t i = 0; i < count; i++) {
		if (segments[i].p_type == PT_GNU_EH_FRAME &&
		    read_exactly(table, segments[i].p_vaddr, &header, sizeof(header)) &&
		    memcmp(header.format, format, sizeof(format)) == 0) {
			table->index_address = segments[i].p_vaddr;
			table->index_count = header.count;
		}
	}
}

/* The last entry that starts at or before the address. */
static bool search_index(const struct frame_table *table, uint64_t address,
			 struct index_entry *found)
{
	const uint64_t entries = table->index_address + sizeof(struct index_header);
	uint64_t low = 0;

	for (uint64_t high = table->index_count; low < high;) {
		const uint64_t middle = (low + high) / 2;
		struct index_entry entry;

		if (!read_exactly(table, entries + middle * sizeof(entry), &entry, sizeof(entry)))
			return false;
		if (table->index_address + entry.start <= address) {
			*found = entry;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low > 0;
}

/* One FDE at its own address, which it counts from, with its CIE moved up to just before it. */
static struct excerpt read_function(const struct frame_table *table, uint64_t fde_address)
{
	struct {
		uint32_t length; /* of what follows it */
		uint32_t cie_distance;
	} fde, cie;

	if (!read_exactly(table, fde_address, &fde, sizeof(fde)))
		return (struct excerpt){ 0 };

	const uint64_t cie_address = fde_address + sizeof(fde.length) - fde.cie_distance;

	if (!read_exactly(table, cie_address, &cie, sizeof(cie)) ||
	    fde.length < sizeof(fde.cie_distance) || MAX(fde.length, cie.length) > MAX_ENTRY_BYTES)
		return (struct excerpt){ 0 };

	const size_t cie_size = sizeof(cie.length) + cie.length;
	const size_t fde_size = sizeof(fde.length) + fde.length;
	g_autofree struct image *image = image_new(table->file, ".eh_frame", fde_address - cie_size,
						   SHF_ALLOC, cie_size + fde_size);

	if (!read_exactly(table, cie_address, image->contents, cie_size) ||
	    !read_exactly(table, fde_address, image->contents + cie_size, fde_size))
		return (struct excerpt){ 0 };
	fde.cie_distance = cie_size + sizeof(fde.length);
	memcpy(image->contents + cie_size, &fde, sizeof(fde));
	return excerpt_open(g_steal_pointer(&image));
}

static struct excerpt read_section(struct elf_file *file, const char *name)
{
	Elf64_Shdr section;

	if (!elf_file_section(file, name, &section) || section.sh_type == SHT_NOBITS ||
	    section.sh_size > MAX_SECTION_BYTES)
		return (struct excerpt){ 0 };

	g_autofree struct image *image =
		image_new(file, name, section.sh_addr, section.sh_flags, section.sh_size);

	if (pread(elf_file_fd(file), image->contents, section.sh_size,
		  elf_file_start(file) + section.sh_offset) != (ssize_t)section.sh_size)
		return (struct excerpt){ 0 };
	return excerpt_open(g_steal_pointer(&image));
}

static void read_sections(struct frame_table *table)
{
	if (!table->index_count)
		table->eh_frame = read_section(table->file, ".eh_frame");
	table->debug_frame = read_section(table->file, ".debug_frame");
	if (!table->debug_frame.image)
		table->debug_frame = read_section(table->file, ".zdebug_frame");
	table->has_read_sections = true;
}

struct frame_table *frame_table_open(struct elf_file *file)
{
	struct frame_table *table = g_new0(struct frame_table, 1);

	elf_version(EV_CURRENT);
	table->file = file;
	find_index(table);
	return table;
}

void frame_table_close(struct frame_table *table)
{
	if (!table)
		return;
	free(table->frame);
	excerpt_close(&table->function);
	excerpt_close(&table->eh_frame);
	excerpt_close(&table->debug_frame);
	g_free(table);
}

static bool interpret(struct frame_table *table, const struct excerpt *excerpt, uint64_t address)
{
	return excerpt->cfi && dwarf_cfi_addrframe(excerpt->cfi, address, &table->frame) == 0;
}

Dwarf_Frame *frame_table_find(struct frame_table *table, uint64_t address)
{
	struct index_entry entry;

	g_clear_pointer(&table->frame, free);
	excerpt_close(&table->function);
	if (search_index(table, address, &entry))
		table->function = read_function(table, table->index_address + entry.fde);
	if (interpret(table, &table->function, address))
		return table->frame;
	if (!table->has_read_sections)
		read_sections(table);
	if (interpret(table, &table->eh_frame, address) ||
	    interpret(table, &table->debug_frame, address))
		return table->frame;
	return NULL;
}

bool frame_table_starts_at(struct frame_table *table, uint64_t address)
{
	struct index_entry entry;

	if (search_index(table, address, &entry))
		return table->index_address + entry.start == address;
	/* libdw does not tell where an FDE begins, so this finds only those after a gap. */
	return !frame_table_find(table, address - 1) && frame_table_find(table, address);
}
