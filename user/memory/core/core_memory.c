#include "memory/core/core_memory.h"

#include <fcntl.h>

#include "base/each.h"
#include "base/text.h"
#include "elf/dwarf/debug_files.h"
#include "elf/dwarf/debug_folders.h"
#include "memory/core/core_file.h"

/* A core keeps the first page of each ELF file, which has its segments and its build id. */
static struct elf_file *open_first_page(const struct core_file *core,
					const struct core_segment *first)
{
	struct elf_file *page = NULL;

	if (first->stored_bytes)
		error_log_debug(elf_file_adopt(fcntl(core->fd, F_DUPFD_CLOEXEC, 0), first->position,
					       first->mapping.name, &page));
	return page;
}

/* Without a first page, QEMU's cores show at least where the file's dynamic segment was. */
static bool is_same_build(const struct core_file *core, const struct core_segment *first,
			  struct elf_file *first_page, struct elf_file *file)
{
	const Elf64_Phdr *load = elf_find_segment(file, PT_LOAD);
	const Elf64_Phdr *dynamic = elf_find_segment(file, PT_DYNAMIC);

	if (first_page)
		return !g_strcmp0(elf_file_build_id(first_page), elf_file_build_id(file)) &&
		       !memcmp(elf_file_header(file), elf_file_header(first_page),
			       offsetof(Elf64_Ehdr, e_shoff));
	return elf_file_header(file)->e_machine == core->machine &&
	       (!first->dynamic ||
		(load && dynamic &&
		 first->dynamic - first->mapping.start ==
			 dynamic->p_vaddr - round_down(load->p_vaddr, core->page_bytes)));
}

/* The file that the process had mapped, by its path, its build id or its name; or NULL. */
static struct elf_file *find_file(const struct process_memory *memory,
				  const struct core_segment *first, struct elf_file *first_page)
{
	const char *path = first->mapping.name, *const *folders = memory->request.symbol_folders;
	const char *build_id = first_page ? elf_file_build_id(first_page) : NULL;
	const int fd = memory->files->root ? target_open(memory->files->root, path) : -1;
	struct elf_file *file = NULL;

	if (fd >= 0 && !failed(elf_file_adopt(fd, 0, path, &file)) &&
	    is_same_build(memory->core, first, first_page, file))
		return file;
	g_clear_pointer(&file, elf_file_close);
	if (build_id) {
		elf_open_build(build_id, &(struct debug_search){ .path = path, .folders = folders },
			       &file);
		return file;
	}
	for (; folders && *folders; folders++) {
		const GPtrArray *paths = debug_folder_files(*folders, file_name(path));

		for (guint i = 0; paths && i < paths->len; i++) {
			if (!failed(elf_file_open(paths->pdata[i], &file)) &&
			    is_same_build(memory->core, first, first_page, file))
				return file;
			g_clear_pointer(&file, elf_file_close);
		}
	}
	return NULL;
}

static bool holds_code(const struct elf_file *headers, uint64_t bias, const struct mapping *mapping)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(headers, &count);

	for (const Elf64_Phdr *load = segments; load < segments + count; load++)
		if (load->p_type == PT_LOAD && load->p_flags & PF_X &&
		    bias + load->p_vaddr < mapping->end &&
		    bias + load->p_vaddr + load->p_memsz > mapping->start)
			return true;
	return false;
}

/* The address, in the file's own terms, at which its last segment ends. */
static uint64_t loaded_end(const struct elf_file *headers)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(headers, &count);
	uint64_t end = 0;

	for (const Elf64_Phdr *load = segments; load < segments + count; load++)
		end = load->p_type == PT_LOAD ? MAX(end, load->p_vaddr + load->p_memsz) : end;
	return end;
}

/* The segment at `index` maps the start of a file. Returns the index after the file's last one. */
static guint add_file(struct process_memory *memory, guint index)
{
	const struct core_file *core = memory->core;
	const struct core_segment *first =
		&g_array_index(core->segments, struct core_segment, index);
	AUTO(elf_file) *first_page = open_first_page(core, first);
	struct elf_file *file = find_file(memory, first, first_page);
	const struct elf_file *headers = first_page ?: file;
	const Elf64_Phdr *load = headers ? elf_find_segment(headers, PT_LOAD) : NULL;

	if (!load) {
		elf_file_close(file);
		if (first->mapping.executable) {
			const struct code_mapping missing = {
				first->mapping.start, first->mapping.end,
				.object = object_cache_adopt(memory->files->objects,
							     first->mapping.name, NULL)
			};

			g_array_append_val(memory->files->code, missing);
		}
		return index + 1;
	}

	const uint64_t bias = first->mapping.start - round_down(load->p_vaddr, core->page_bytes);
	const uint64_t end = MAX(bias + loaded_end(headers), first->mapping.end);
	struct object *object =
		object_cache_adopt(memory->files->objects, first->mapping.name, file);

	for (; index < core->segments->len; index++) {
		struct mapping *mapping =
			&g_array_index(core->segments, struct core_segment, index).mapping;
		const struct code_mapping code = { mapping->start, mapping->end, bias, object };

		if (mapping->start >= end ||
		    (mapping->inode && mapping->inode != first->mapping.inode))
			break;
		/* gcore does not say what a mapping that it leaves out may be used for. */
		mapping->executable |= mapping->inode && holds_code(headers, bias, mapping);
		if (mapping->executable && mapping->inode)
			g_array_append_val(memory->files->code, code);
	}
	return index;
}

static void open_files(struct process_memory *memory)
{
	const GArray *segments = memory->core->segments;

	process_memory_files(memory);
	for (guint i = 0; i < segments->len;) {
		const struct mapping *mapping =
			&g_array_index(segments, struct core_segment, i).mapping;

		i = mapping->inode && !mapping->offset ? add_file(memory, i) : i + 1;
	}
}

/* The kernel leaves a hole in the core for each page that the process never touched. */
static uint64_t find_stored_pages(const struct area *area, GArray *ranges, const void *context)
{
	const struct core_file *core = context;
	const uint64_t start = area->mapping.start;
	const struct core_segment *segment = core_segment_at(core, start);
	uint64_t bytes = 0;

	ranges_add_file_data(ranges, core->fd, segment->position,
			     (struct address_range){ start, start + segment->stored_bytes },
			     core->page_bytes);
	FOR_EACH(const struct address_range, range, ranges)
		bytes += range->end - range->start;
	return bytes;
}

struct error *core_memory_open(struct process_memory *memory)
{
	TRY(core_file_open(memory->request.core_path, &memory->core));
	memory->machine = memory->core->machine;
	memory->fd = fcntl(memory->core->fd, F_DUPFD_CLOEXEC, 0);
	open_files(memory);
	memory->smaps.areas = g_new0(struct area, memory->core->segments->len);
	FOR_EACH(const struct core_segment, segment, memory->core->segments)
		memory->smaps.areas[memory->smaps.count++].mapping = segment->mapping;
	page_table_read(&memory->pages, memory->core->page_bytes, &memory->smaps, find_stored_pages,
			memory->core);
	memory->status = (struct process_status){ .pid = memory->core->pid,
						  .threads = memory->core->threads->len,
						  .has_memory = true,
						  .rss_bytes = memory->smaps.total.rss_bytes };
	g_strlcpy(memory->status.name, memory->core->name, sizeof(memory->status.name));
	return NULL;
}

bool core_memory_read(const struct process_memory *memory, uint64_t address, void *buffer,
		      size_t size)
{
	if (core_file_read(memory->core, address, buffer, size))
		return true;

	const struct core_segment *segment = core_segment_at(memory->core, address);

	if (!segment || !segment->mapping.inode)
		return false;
	FOR_EACH(const struct code_mapping, code, memory->files->code)
		if (code->object->elf && g_str_equal(code->object->path, segment->mapping.name) &&
		    elf_file_read_all(code->object->elf, address - code->bias, buffer, size))
			return true;
	return false;
}
