#include "elf/dwarf/sections.h"

#include <dwarf.h>
#include <sys/mman.h>
#include <zstd.h>

#include "base/address_limit.h"
#include "base/deflate.h"
#include "base/units.h"
#include "elf/internal.h"
#include "elf/records.h"

#ifndef ELFCOMPRESS_ZSTD
#define ELFCOMPRESS_ZSTD 2
#endif

#define MAX_SECTIONS 14
#define MAX_IMAGE_BYTES (4 * GIB)
/* DWARF packs three to ten times. */
#define MAX_RATIO 64
#define ALWAYS_ALLOWED_BYTES (16 * MIB)
/* What libdw may make of the sections, as a multiple of their size. */
#define MAX_PARSED_RATIO 6
/* Zeros after each section end its last string, which libdw does not check. */
#define GAP_BYTES 8

/* The start of the ELF image that libdw reads. */
struct image_head {
	Elf64_Ehdr header;
	Elf64_Shdr sections[2 + MAX_SECTIONS];
	char names[1 + 24 * MAX_SECTIONS];
};

struct stored_section {
	const char *suffix;
	uint64_t offset;
	uint64_t stored_size;
	uint64_t size;
	uint32_t packing; /* ELFCOMPRESS_*, or 0 */
};

static bool find_section(struct elf_file *file, const char *prefix, const char *suffix,
			 Elf64_Shdr *section)
{
	g_autofree char *name = g_strconcat(prefix, suffix, NULL);

	return elf_file_section(file, name, section) && section->sh_type != SHT_NOBITS &&
	       section->sh_size;
}

bool elf_has_debug_section(struct elf_file *file, const char *suffix)
{
	Elf64_Shdr section;

	return find_section(file, ".debug_", suffix, &section) ||
	       find_section(file, ".zdebug_", suffix, &section);
}

static bool unpacks_to(struct stored_section *stored, size_t header_size, uint32_t packing,
		       uint64_t size)
{
	/* Packed data is never much larger, but a sparse file can claim any size. */
	if (stored->stored_size < header_size || stored->stored_size > size + MIB ||
	    (packing != ELFCOMPRESS_ZLIB && packing != ELFCOMPRESS_ZSTD))
		return false;
	stored->offset += header_size;
	stored->stored_size -= header_size;
	stored->size = size;
	stored->packing = packing;
	return size <= ALWAYS_ALLOWED_BYTES + MAX_RATIO * stored->stored_size;
}

static bool measure_section(struct elf_file *file, const char *suffix,
			    struct stored_section *stored)
{
	Elf64_Shdr section;
	const bool is_gnu_packed = !find_section(file, ".debug_", suffix, &section) &&
				   find_section(file, ".zdebug_", suffix, &section);
	struct __attribute__((packed)) {
		char magic[4];
		uint64_t big_endian_size;
	} gnu;
	Elf64_Chdr standard;

	*stored = (struct stored_section){ suffix, section.sh_offset, section.sh_size,
					   section.sh_size, 0 };
	if (!elf_holds_range(file, section.sh_offset, section.sh_size))
		return false;
	if (is_gnu_packed)
		return elf_read_at(file, section.sh_offset, &gnu, sizeof(gnu)) &&
		       unpacks_to(stored, sizeof(gnu), ELFCOMPRESS_ZLIB,
				  GUINT64_FROM_BE(gnu.big_endian_size));
	if (section.sh_flags & SHF_COMPRESSED)
		return elf_read_records(file, ELF_T_CHDR, section.sh_offset, 1, &standard) &&
		       unpacks_to(stored, elf_record_size(file, ELF_T_CHDR), standard.ch_type,
				  standard.ch_size);
	return true;
}

/* Zeros, or NULL. With small pages, faults would take longer than unpacking. */
static void *map_zeros(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		return NULL;
	madvise(bytes, size, MADV_HUGEPAGE);
	return bytes;
}

static bool unpack(const struct stored_section *stored, const uint8_t *packed, uint8_t *bytes)
{
	if (stored->packing == ELFCOMPRESS_ZSTD)
		return ZSTD_decompress(bytes, stored->size, packed, stored->stored_size) ==
		       stored->size;
	return inflate_bytes(packed, stored->stored_size, bytes, stored->size);
}

static bool read_section(const struct elf_file *file, const struct stored_section *stored,
			 uint8_t *bytes)
{
	if (!stored->packing)
		return elf_read_at(file, stored->offset, bytes, stored->size);

	uint8_t *packed = map_zeros(stored->stored_size);

	if (!packed)
		return false;

	const bool is_read = elf_read_at(file, stored->offset, packed, stored->stored_size) &&
			     unpack(stored, packed, bytes);

	munmap(packed, stored->stored_size);
	return is_read;
}

/*
 * Linkers leave the lines of dropped code at address 0. Those of a long function reach into real
 * code, and libdw would mix the two, so each such DW_LNE_set_address is pointed far away.
 */
static void move_dropped_lines(const struct elf_file *file, uint8_t *lines, size_t size)
{
	const uint8_t address_size = elf_is_64_bit(file) ? 8 : 4;
	const uint8_t to_zero[3 + 8] = { 0, 1 + address_size, DW_LNE_set_address };

	for (uint8_t *at = lines; (at = memmem(at, lines + size - at, to_zero, 3 + address_size));)
		memset(at + 3, 0xf0, address_size);
}

static void to_file_order(void *records, size_t size, Elf_Type type, unsigned byte_order)
{
	Elf_Data data = {
		.d_buf = records, .d_type = type, .d_version = EV_CURRENT, .d_size = size
	};

	elf64_xlatetof(&data, &data, byte_order);
}

/* libdw takes the byte order of the DWARF from this header. */
static void write_header(const struct elf_file *file, struct image_head *head, size_t count)
{
	const unsigned byte_order = file->header.e_ident[EI_DATA];

	head->header = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, byte_order,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_machine = file->header.e_machine,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct image_head, sections),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = 2 + count,
		.e_shstrndx = 1,
	};
	head->sections[1] = (Elf64_Shdr){ .sh_type = SHT_STRTAB,
					  .sh_offset = offsetof(struct image_head, names),
					  .sh_size = sizeof(head->names) };
	to_file_order(&head->header, sizeof(head->header), ELF_T_EHDR, byte_order);
	to_file_order(head->sections, sizeof(head->sections), ELF_T_SHDR, byte_order);
}

static bool fill_image(const struct elf_file *file, const struct stored_section *stored,
		       size_t count, struct image_head *head)
{
	uint64_t offset = sizeof(*head);
	size_t name = 1;

	for (size_t i = 0; i < count; i++) {
		head->sections[2 + i] = (Elf64_Shdr){ .sh_name = name,
						      .sh_type = SHT_PROGBITS,
						      .sh_offset = offset,
						      .sh_size = stored[i].size };
		name += 1 + snprintf(head->names + name, sizeof(head->names) - name, ".debug_%s",
				     stored[i].suffix);
		if (!read_section(file, &stored[i], (uint8_t *)head + offset))
			return false;
		if (g_str_equal(stored[i].suffix, "line"))
			move_dropped_lines(file, (uint8_t *)head + offset, stored[i].size);
		offset += stored[i].size + GAP_BYTES;
	}
	write_header(file, head, count);
	return true;
}

struct dwarf_copy *dwarf_copy_sections(struct elf_file *file, const char *const *suffixes)
{
	struct stored_section stored[MAX_SECTIONS];
	uint64_t size = sizeof(struct image_head);
	size_t count = 0;

	for (; *suffixes && count < MAX_SECTIONS; suffixes++) {
		if (!elf_has_debug_section(file, *suffixes))
			continue;
		if (!measure_section(file, *suffixes, &stored[count]) ||
		    stored[count].size > MAX_IMAGE_BYTES - MIN(size, MAX_IMAGE_BYTES))
			return NULL;
		size += stored[count++].size + GAP_BYTES;
	}
	if (address_limit_is_near(MAX_PARSED_RATIO * size))
		return NULL;

	struct dwarf_copy *copy = g_new0(struct dwarf_copy, 1);

	elf_version(EV_CURRENT);
	copy->size = size;
	copy->image = map_zeros(size);
	if (copy->image && fill_image(file, stored, count, copy->image))
		copy->elf = elf_memory(copy->image, size);
	if (copy->elf)
		copy->dwarf = dwarf_begin_elf(copy->elf, DWARF_C_READ, NULL);
	if (copy->dwarf)
		dwarf_new_oom_handler(copy->dwarf, address_limit_fail);
	else
		g_clear_pointer(&copy, dwarf_copy_free);
	return copy;
}

struct dwarf_copy *dwarf_copy_frames(struct elf_file *file)
{
	static const char *const frames[] = { "frame", NULL };

	if (elf_has_debug_section(file, frames[0]))
		return dwarf_copy_sections(file, frames);
	if (file->debug && elf_has_debug_section(file->debug, frames[0]))
		return dwarf_copy_sections(file->debug, frames);
	return elf_mini_debug_info(file) ? dwarf_copy_frames(file->mini) : NULL;
}

void dwarf_copy_free(struct dwarf_copy *copy)
{
	if (!copy)
		return;
	dwarf_end(copy->dwarf);
	elf_end(copy->elf);
	if (copy->image)
		munmap(copy->image, copy->size);
	g_free(copy);
}
