#include "elf/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/units.h"
#include "elf/internal.h"
#include "elf/records.h"
#include "elf/xz.h"

#define MAX_SECTION_NAME_BYTES (64 * MIB)
/* Linkers make about a dozen. */
#define MAX_SEGMENTS_CONSULTED 64

static struct error *read_headers(struct elf_file *file)
{
	Elf64_Ehdr *header = &file->header;
	const unsigned char *ident = header->e_ident;

	if (!elf_read_at(file, 0, header, MIN(sizeof(*header), file->size)) ||
	    memcmp(ident, ELFMAG, SELFMAG) != 0)
		return error_new("%s is not an ELF file", file->name);
	if (file->size < elf_record_size(file, ELF_T_EHDR))
		return error_new("%s is truncated: it ends inside the ELF header", file->name);
	if ((ident[EI_CLASS] != ELFCLASS32 && ident[EI_CLASS] != ELFCLASS64) ||
	    (ident[EI_DATA] != ELFDATA2LSB && ident[EI_DATA] != ELFDATA2MSB) ||
	    !elf_convert_records(file, ELF_T_EHDR, 1, header))
		return error_new("%s is damaged: unknown ELF class or byte order", file->name);

	/* MiniDebugInfo may keep the segments of the file that it came from, to no purpose. */
	if (!header->e_phnum || file->xz)
		return NULL;
	if (header->e_phentsize == elf_record_size(file, ELF_T_PHDR))
		file->segments =
			elf_load_records(file, ELF_T_PHDR, header->e_phoff, header->e_phnum);
	if (!file->segments)
		return error_new("%s is truncated or damaged: cannot read its program headers",
				 file->name);
	file->segment_count = header->e_phnum;
	return NULL;
}

static struct elf_file *elf_file_new(int fd, const char *name)
{
	struct elf_file *file = g_new0(struct elf_file, 1);

	file->fd = fd;
	file->name = g_strdup(name);
	return file;
}

struct error *elf_file_adopt(int fd, uint64_t start, const char *name, struct elf_file **out)
{
	AUTO(elf_file) *file = elf_file_new(fd, name);
	struct stat status;

	if (fstat(fd, &status))
		return error_errno(errno, "cannot read %s", name);
	if (!S_ISREG(status.st_mode))
		return error_new("%s is %s, not an ELF file", name,
				 S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
	file->start = start;
	file->modified = status.st_mtim;
	file->size = (uint64_t)status.st_size > start ? status.st_size - start : 0;
	TRY(read_headers(file));
	*out = g_steal_pointer(&file);
	return NULL;
}

struct error *elf_file_open(const char *path, struct elf_file **out)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return error_errno(errno, "cannot open %s", path);
	return elf_file_adopt(fd, 0, path, out);
}

void elf_file_resume(struct elf_file *file, int fd)
{
	close_fd(&file->fd);
	file->fd = fd;
	if (file->mini)
		xz_reader_set_fd(file->mini->xz, fd);
}

void elf_file_suspend(struct elf_file *file)
{
	elf_file_resume(file, -1);
	if (file->debug)
		elf_file_suspend(file->debug);
}

void elf_file_unload(struct elf_file *file)
{
	g_clear_pointer(&file->symbols, symbol_lookup_free);
	g_clear_pointer(&file->source, source_lookup_free);
	g_clear_pointer(&file->demangled, g_hash_table_unref);
	g_clear_pointer(&file->debug, elf_file_close);
	g_clear_pointer(&file->mini, elf_file_close);
	g_clear_pointer(&file->go, g_free);
	file->sought_go = file->sought_mini = file->has_unpacked_mini = false;
	file->demangled_bytes = 0;
}

void elf_file_close(struct elf_file *file)
{
	if (!file)
		return;
	elf_file_unload(file);
	xz_reader_free(file->xz);
	close_fd(&file->fd);
	g_free(file->build_id);
	g_free(file->section_names);
	g_free(file->sections);
	g_free(file->segments);
	g_free(file->name);
	g_free(file);
}

const char *elf_file_name(const struct elf_file *file)
{
	return file->name;
}

int elf_file_fd(const struct elf_file *file)
{
	return file->fd;
}

uint64_t elf_file_start(const struct elf_file *file)
{
	return file->start;
}

const Elf64_Ehdr *elf_file_header(const struct elf_file *file)
{
	return &file->header;
}

const Elf64_Phdr *elf_file_segments(const struct elf_file *file, size_t *count)
{
	*count = file->segment_count;
	return file->segments;
}

const Elf64_Phdr *elf_find_segment(const struct elf_file *file, uint32_t type)
{
	for (size_t i = 0; i < file->segment_count; i++)
		if (file->segments[i].p_type == type)
			return &file->segments[i];
	return NULL;
}

static void read_sections(struct elf_file *file)
{
	const Elf64_Ehdr *header = &file->header;
	uint64_t count = header->e_shnum;
	Elf64_Shdr first;

	if (!header->e_shoff || header->e_shentsize != elf_record_size(file, ELF_T_SHDR))
		return;
	if (!count && elf_read_records(file, ELF_T_SHDR, header->e_shoff, 1, &first))
		count = first.sh_size;
	file->sections = elf_load_records(file, ELF_T_SHDR, header->e_shoff, count);
	file->section_count = file->sections ? count : 0;
}

const Elf64_Shdr *elf_sections(struct elf_file *file, size_t *count)
{
	if (!file->sought_sections)
		read_sections(file);
	file->sought_sections = true;
	*count = file->section_count;
	return file->sections;
}

static void read_section_names(struct elf_file *file)
{
	const uint16_t short_index = file->header.e_shstrndx;
	const size_t index = short_index == SHN_XINDEX ? file->sections[0].sh_link : short_index;

	if (index >= file->section_count || file->sections[index].sh_size > MAX_SECTION_NAME_BYTES)
		return;

	const Elf64_Shdr *names = &file->sections[index];

	file->section_names = elf_load_at(file, names->sh_offset, names->sh_size);
	file->section_names_size = names->sh_size;
}

bool elf_file_section(struct elf_file *file, const char *name, Elf64_Shdr *section)
{
	size_t count;
	const Elf64_Shdr *sections = elf_sections(file, &count);

	if (count && !file->section_names)
		read_section_names(file);
	for (size_t i = 0; file->section_names && i < count; i++) {
		if (sections[i].sh_name < file->section_names_size &&
		    strcmp(file->section_names + sections[i].sh_name, name) == 0) {
			*section = sections[i];
			return true;
		}
	}
	return false;
}

static struct elf_file *open_mini_debug_info(struct elf_file *file)
{
	Elf64_Shdr section;

	if (file->xz || !elf_file_section(file, ".gnu_debugdata", &section) ||
	    !elf_holds_range(file, section.sh_offset, section.sh_size))
		return NULL;

	AUTO(elf_file) *mini = elf_file_new(-1, ".gnu_debugdata");

	mini->xz = xz_reader_new(file->fd, file->start + section.sh_offset, section.sh_size);
	if (!mini->xz)
		return NULL;
	mini->size = xz_size(mini->xz);
	return failed(read_headers(mini)) ? NULL : g_steal_pointer(&mini);
}

struct elf_file *elf_mini_debug_info(struct elf_file *file)
{
	if (!file->sought_mini)
		file->mini = open_mini_debug_info(file);
	file->sought_mini = true;
	return file->mini;
}

static const Elf64_Phdr *segment_with_bytes_at(const struct elf_file *file, uint64_t address)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const Elf64_Phdr *segment = &file->segments[i];

		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return segment;
	}
	return NULL;
}

bool elf_is_data_address(const struct elf_file *file, uint64_t address)
{
	bool is_data = false;

	if (file->segment_count > MAX_SEGMENTS_CONSULTED)
		return false;
	for (size_t i = 0; i < file->segment_count; i++) {
		const Elf64_Phdr *segment = &file->segments[i];

		if (segment->p_type != PT_LOAD || address - segment->p_vaddr >= segment->p_memsz)
			continue;
		if (segment->p_flags & PF_X)
			return false;
		is_data = true;
	}
	return is_data;
}

bool elf_file_offset_of(const struct elf_file *file, uint64_t address, uint64_t *offset)
{
	const Elf64_Phdr *segment = segment_with_bytes_at(file, address);

	if (segment)
		*offset = file->start + segment->p_offset + (address - segment->p_vaddr);
	return segment;
}

bool elf_file_address_of(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
	for (size_t i = 0; i < file->segment_count; i++) {
		const Elf64_Phdr *segment = &file->segments[i];
		const uint64_t inside = offset - file->start - segment->p_offset;

		if (segment->p_type == PT_LOAD && inside < segment->p_filesz) {
			*address = segment->p_vaddr + inside;
			return true;
		}
	}
	return false;
}

size_t elf_file_read(const struct elf_file *file, uint64_t address, void *buffer, size_t size)
{
	const Elf64_Phdr *segment = segment_with_bytes_at(file, address);

	if (!segment)
		return 0;

	const uint64_t inside = address - segment->p_vaddr;
	const ssize_t length = pread(file->fd, buffer, MIN(size, segment->p_filesz - inside),
				     file->start + segment->p_offset + inside);

	return MAX(length, 0);
}

bool elf_file_read_all(const struct elf_file *file, uint64_t address, void *buffer, size_t size)
{
	return elf_file_read(file, address, buffer, size) == size;
}

size_t elf_window_read(struct elf_window *window, const struct elf_file *file, uint64_t address,
		       void *buffer, size_t size)
{
	if (size > sizeof(window->bytes))
		return elf_file_read(file, address, buffer, size);
	if (size > window->size || address - window->address > window->size - size) {
		window->address = address;
		window->size = elf_file_read(file, address, window->bytes, sizeof(window->bytes));
		size = MIN(size, window->size);
	}
	memcpy(buffer, window->bytes + (address - window->address), size);
	return size;
}
