/* Everything is read with pread(): a mapping would raise SIGBUS if the file shrank. */
#include "elf/records.h"

#include "base/units.h"
#include "elf/internal.h"
#include "elf/xz.h"

#define MAX_LOADED_BYTES GIB
#define OUR_BYTE_ORDER (G_BYTE_ORDER == G_LITTLE_ENDIAN ? ELFDATA2LSB : ELFDATA2MSB)

static const struct {
	uint8_t narrow;
	uint8_t wide;
} sizes[] = {
	[ELF_T_EHDR] = { sizeof(Elf32_Ehdr), sizeof(Elf64_Ehdr) },
	[ELF_T_PHDR] = { sizeof(Elf32_Phdr), sizeof(Elf64_Phdr) },
	[ELF_T_SHDR] = { sizeof(Elf32_Shdr), sizeof(Elf64_Shdr) },
	[ELF_T_SYM] = { sizeof(Elf32_Sym), sizeof(Elf64_Sym) },
	[ELF_T_DYN] = { sizeof(Elf32_Dyn), sizeof(Elf64_Dyn) },
	[ELF_T_CHDR] = { sizeof(Elf32_Chdr), sizeof(Elf64_Chdr) },
	[ELF_T_NHDR] = { sizeof(Elf32_Nhdr), sizeof(Elf64_Nhdr) },
	[ELF_T_WORD] = { sizeof(Elf32_Word), sizeof(Elf64_Word) },
};

bool elf_holds_range(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset;
}

bool elf_read_at(const struct elf_file *file, uint64_t offset, void *buffer, size_t size)
{
	if (!elf_holds_range(file, offset, size))
		return false;
	if (file->xz)
		return xz_read(file->xz, offset, buffer, size);
	/* One read gives 2 GiB at most. */
	for (size_t done = 0; done < size;) {
		const ssize_t length = pread(file->fd, (char *)buffer + done, size - done,
					     file->start + offset + done);

		if (length <= 0)
			return false;
		done += length;
	}
	return true;
}

void *elf_load_at(const struct elf_file *file, uint64_t offset, uint64_t size)
{
	if (size > MAX_LOADED_BYTES || !elf_holds_range(file, offset, size))
		return NULL;

	g_autofree char *bytes = g_try_malloc(size + 1);

	if (!bytes || !elf_read_at(file, offset, bytes, size))
		return NULL;
	bytes[size] = '\0';
	return g_steal_pointer(&bytes);
}

size_t elf_record_size(const struct elf_file *file, Elf_Type type)
{
	return elf_is_64_bit(file) ? sizes[type].wide : sizes[type].narrow;
}

static Elf64_Ehdr widen_header(const Elf32_Ehdr *header)
{
	Elf64_Ehdr wide = {
		.e_type = header->e_type,
		.e_machine = header->e_machine,
		.e_version = header->e_version,
		.e_entry = header->e_entry,
		.e_phoff = header->e_phoff,
		.e_shoff = header->e_shoff,
		.e_flags = header->e_flags,
		.e_ehsize = header->e_ehsize,
		.e_phentsize = header->e_phentsize,
		.e_phnum = header->e_phnum,
		.e_shentsize = header->e_shentsize,
		.e_shnum = header->e_shnum,
		.e_shstrndx = header->e_shstrndx,
	};

	memcpy(wide.e_ident, header->e_ident, EI_NIDENT);
	return wide;
}

static Elf64_Phdr widen_segment(const Elf32_Phdr *segment)
{
	return (Elf64_Phdr){
		.p_type = segment->p_type,
		.p_flags = segment->p_flags,
		.p_offset = segment->p_offset,
		.p_vaddr = segment->p_vaddr,
		.p_paddr = segment->p_paddr,
		.p_filesz = segment->p_filesz,
		.p_memsz = segment->p_memsz,
		.p_align = segment->p_align,
	};
}

static Elf64_Shdr widen_section(const Elf32_Shdr *section)
{
	return (Elf64_Shdr){
		.sh_name = section->sh_name,
		.sh_type = section->sh_type,
		.sh_flags = section->sh_flags,
		.sh_addr = section->sh_addr,
		.sh_offset = section->sh_offset,
		.sh_size = section->sh_size,
		.sh_link = section->sh_link,
		.sh_info = section->sh_info,
		.sh_addralign = section->sh_addralign,
		.sh_entsize = section->sh_entsize,
	};
}

Elf64_Sym elf_widen_symbol(const Elf32_Sym *symbol)
{
	return (Elf64_Sym){
		.st_name = symbol->st_name,
		.st_info = symbol->st_info,
		.st_other = symbol->st_other,
		.st_shndx = symbol->st_shndx,
		.st_value = symbol->st_value,
		.st_size = symbol->st_size,
	};
}

/* In place: from the last record down, so that none is overwritten before it is read. */
static void widen_records(Elf_Type type, void *records, size_t count)
{
	for (size_t i = count; i--;) {
		union {
			Elf32_Ehdr header;
			Elf32_Phdr segment;
			Elf32_Shdr section;
			Elf32_Sym symbol;
			Elf32_Dyn dynamic;
			Elf32_Chdr packing;
		} narrow;

		memcpy(&narrow, (char *)records + i * sizes[type].narrow, sizes[type].narrow);
		if (type == ELF_T_EHDR)
			((Elf64_Ehdr *)records)[i] = widen_header(&narrow.header);
		else if (type == ELF_T_PHDR)
			((Elf64_Phdr *)records)[i] = widen_segment(&narrow.segment);
		else if (type == ELF_T_SHDR)
			((Elf64_Shdr *)records)[i] = widen_section(&narrow.section);
		else if (type == ELF_T_SYM)
			((Elf64_Sym *)records)[i] = elf_widen_symbol(&narrow.symbol);
		else if (type == ELF_T_CHDR)
			((Elf64_Chdr *)records)[i] =
				(Elf64_Chdr){ .ch_type = narrow.packing.ch_type,
					      .ch_size = narrow.packing.ch_size };
		else if (type == ELF_T_DYN)
			((Elf64_Dyn *)records)[i] =
				(Elf64_Dyn){ narrow.dynamic.d_tag, { narrow.dynamic.d_un.d_val } };
	}
}

static bool to_our_byte_order(const struct elf_file *file, Elf_Type type, size_t count,
			      void *records)
{
	const unsigned byte_order = file->header.e_ident[EI_DATA];
	Elf_Data data = {
		.d_buf = records,
		.d_type = type,
		.d_version = EV_CURRENT,
		.d_size = count * elf_record_size(file, type),
	};

	if (byte_order == OUR_BYTE_ORDER)
		return true;
	return (elf_is_64_bit(file) ? elf64_xlatetom : elf32_xlatetom)(&data, &data, byte_order);
}

bool elf_read_raw_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
			  void *records)
{
	return elf_read_at(file, offset, records, count * elf_record_size(file, type)) &&
	       to_our_byte_order(file, type, count, records);
}

bool elf_convert_records(const struct elf_file *file, Elf_Type type, size_t count, void *records)
{
	if (!to_our_byte_order(file, type, count, records))
		return false;
	if (elf_record_size(file, type) != sizes[type].wide)
		widen_records(type, records, count);
	return true;
}

bool elf_read_records(const struct elf_file *file, Elf_Type type, uint64_t offset, size_t count,
		      void *records)
{
	return elf_read_at(file, offset, records, count * elf_record_size(file, type)) &&
	       elf_convert_records(file, type, count, records);
}

void *elf_load_records(const struct elf_file *file, Elf_Type type, uint64_t offset, uint64_t count)
{
	/* A sparse file can claim any size at no cost. */
	const uint64_t max_records = 1 << 20;

	if (!count || count > max_records ||
	    !elf_holds_range(file, offset, count * elf_record_size(file, type)))
		return NULL;

	g_autofree void *records = g_malloc(count * sizes[type].wide);

	if (!elf_read_records(file, type, offset, count, records))
		return NULL;
	return g_steal_pointer(&records);
}
