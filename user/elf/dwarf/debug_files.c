#include "elf/dwarf/debug_files.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/units.h"
#include "elf/dwarf/debug_folders.h"
#include "elf/dwarf/debuginfod_cache.h"
#include "elf/dwarf/sections.h"
#include "elf/records.h"
#include "elf/symbols/table.h"
#include "elf/xz.h"

#define SYSTEM_FOLDER "/usr/lib/debug"
#define MAX_SUMMED_BYTES (8 * GIB)

/* One search: what is wanted, and the best outcome so far. */
struct file_query {
	const struct debug_search *search;
	struct elf_file *improves_on; /* NULL if any file of the build will do */
	const char *build_id;
	const char *link; /* the name in .gnu_debuglink, or NULL */
	uint32_t link_sum;
	enum debug_status status;
	struct elf_file *found;
};

struct error *debug_folders_check(const char *const *folders)
{
	for (const char *const *folder = folders; folder && *folder; folder++)
		if (access(*folder, R_OK))
			return error_errno(errno, "cannot read symbols from %s", *folder);
	return NULL;
}

static bool has_checksum(const struct elf_file *file, uint32_t expected)
{
	uint8_t piece[32 * KIB];
	uint32_t sum = 0;

	for (uint64_t at = 0; at < file->size; at += sizeof(piece)) {
		const size_t size = MIN(sizeof(piece), file->size - at);

		if (file->size > MAX_SUMMED_BYTES || !elf_read_at(file, at, piece, size))
			return false;
		sum = libdeflate_crc32(sum, piece, size);
	}
	return sum == expected;
}

static bool has_symtab(struct elf_file *file)
{
	return symbol_table_locate(file, SHT_SYMTAB).count;
}

/* What lies under .build-id may have been packed again since the link's checksum was taken. */
static bool is_named_by_link(const struct file_query *query, const char *path)
{
	g_autofree char *name = g_path_get_basename(path);

	return g_strcmp0(name, query->link) == 0 && !strstr(path, "/.build-id/");
}

static enum debug_status check_candidate(const struct file_query *query, struct elf_file *candidate)
{
	const char *build_id = elf_file_build_id(candidate);
	const bool have_ids = query->build_id && build_id;
	size_t section_count;

	if (have_ids && strcmp(query->build_id, build_id) != 0)
		return DEBUG_MISMATCHED;
	if (query->improves_on) {
		if (candidate->header.e_shoff && !elf_sections(candidate, &section_count))
			return DEBUG_CORRUPT;
		if (!elf_has_debug_section(candidate, "info") &&
		    (!has_symtab(candidate) || has_symtab(query->improves_on)))
			return DEBUG_ABSENT;
	}
	if (have_ids && !is_named_by_link(query, candidate->name))
		return DEBUG_FOUND;
	if (query->link && has_checksum(candidate, query->link_sum))
		return DEBUG_FOUND;
	return have_ids ? DEBUG_CORRUPT : DEBUG_MISMATCHED;
}

static int open_as_it_is(const char *path, void *context G_GNUC_UNUSED)
{
	return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

/* Frees the path, which may be NULL. */
static void try_path(struct file_query *query, bool is_users, char *path)
{
	g_autofree char *owned = path;
	const struct debug_search *search = query->search;
	AUTO(elf_file) *candidate = NULL;

	if (query->found || !path)
		return;

	const int fd =
		(is_users || !search->open ? open_as_it_is : search->open)(owned, search->context);

	if (fd < 0)
		return;

	const enum debug_status status = failed(elf_file_adopt(fd, 0, owned, &candidate))
						 ? DEBUG_CORRUPT
						 : check_candidate(query, candidate);

	query->status = status == DEBUG_FOUND ? status : MAX(query->status, status);
	if (status == DEBUG_FOUND)
		query->found = g_steal_pointer(&candidate);
}

static void look_by_build_id(struct file_query *query, const char *folder, bool is_users)
{
	const char *id = query->build_id;

	if (id && strlen(id) > 2)
		try_path(query, is_users,
			 g_strdup_printf("%s/.build-id/%.2s/%s.debug", folder, id, id + 2));
}

static void look_in_folder(struct file_query *query, const char *folder)
{
	g_autofree char *name = g_path_get_basename(query->search->path);
	g_autofree char *debug_name = g_strconcat(name, ".debug", NULL);
	const char *const keys[] = { query->build_id, query->link, debug_name, name };

	look_by_build_id(query, folder, true);
	for (size_t i = 0; i < G_N_ELEMENTS(keys) && !query->found; i++) {
		const GPtrArray *paths = keys[i] ? debug_folder_files(folder, keys[i]) : NULL;

		for (guint j = 0; paths && j < paths->len; j++)
			try_path(query, true, g_strdup(paths->pdata[j]));
	}
}

/* A stand-in is found without the target's rights, so none of the target's folders is searched. */
static const char *link_base_of(const struct elf_file *file, const struct debug_search *search)
{
	return file->is_stand_in ? file->name : search->path;
}

static void look_by_link(struct file_query *query)
{
	g_autofree char *folder =
		g_path_get_dirname(link_base_of(query->improves_on, query->search));

	try_path(query, false, g_build_filename(folder, query->link, NULL));
	try_path(query, false, g_build_filename(folder, ".debug", query->link, NULL));
	try_path(query, false, g_build_filename(SYSTEM_FOLDER, folder, query->link, NULL));
}

static void look_everywhere(struct file_query *query)
{
	for (const char *const *folder = query->search->folders; folder && *folder; folder++)
		look_in_folder(query, *folder);
	look_by_build_id(query, SYSTEM_FOLDER, false);
	if (query->link)
		look_by_link(query);
	try_path(query, true, debuginfod_cached_file(query->build_id));
}

enum debug_status elf_open_build(const char *build_id, const struct debug_search *search,
				 struct elf_file **out)
{
	struct file_query query = { .search = search, .build_id = build_id };

	look_everywhere(&query);
	if (query.found) {
		query.found->is_stand_in = true;
		*out = query.found;
	}
	return query.status;
}

/* Both kinds of link are a name, and then what identifies the file. */
static char *load_link(struct elf_file *file, const char *section_name, Elf64_Shdr *section)
{
	if (!elf_file_section(file, section_name, section) || section->sh_type == SHT_NOBITS ||
	    section->sh_size > PATH_MAX)
		return NULL;
	return elf_load_at(file, section->sh_offset, section->sh_size);
}

enum debug_status elf_attach_debug_file(struct elf_file *file, const struct debug_search *search)
{
	if (file->debug || elf_has_debug_section(file, "info"))
		return DEBUG_FOUND;

	Elf64_Shdr section;
	g_autofree char *link = load_link(file, ".gnu_debuglink", &section);
	struct file_query query = {
		.search = search,
		.improves_on = file,
		.build_id = elf_file_build_id(file),
	};

	if (link && *link && !strchr(link, '/') &&
	    elf_read_records(file, ELF_T_WORD, section.sh_offset + (strlen(link) + 4) / 4 * 4, 1,
			     &query.link_sum))
		query.link = link;
	look_everywhere(&query);
	file->debug = query.found;
	g_clear_pointer(&file->symbols, symbol_lookup_free);
	return query.status;
}

bool elf_is_whole_build(struct elf_file *file, const char *build_id)
{
	size_t section_count;

	return !g_strcmp0(elf_file_build_id(file), build_id) && elf_sections(file, &section_count);
}

/* dwz moves what several files have in common into a shared file. Returns its id, and its path. */
static char *load_shared_link(struct elf_file *linking, char **path)
{
	Elf64_Shdr section;

	*path = load_link(linking, ".gnu_debugaltlink", &section);

	const size_t id_at = *path ? strlen(*path) + 1 : 0;

	return *path && id_at < section.sh_size
		       ? elf_format_build_id((uint8_t *)*path + id_at, section.sh_size - id_at)
		       : NULL;
}

char *elf_shared_dwarf_id(struct elf_file *file)
{
	g_autofree char *path = NULL;

	return load_shared_link(file, &path);
}

static struct elf_file *open_shared_dwarf(struct elf_file *linking, const char *linking_path,
					  const struct debug_search *search)
{
	g_autofree char *link = NULL;
	g_autofree char *id = load_shared_link(linking, &link);

	if (!id)
		return NULL;

	g_autofree char *folder = g_path_get_dirname(linking_path);
	struct file_query query = { .search = search, .build_id = id };

	look_everywhere(&query);
	try_path(&query, false,
		 link[0] == '/' ? g_strdup(link) : g_build_filename(folder, link, NULL));
	return query.found;
}

static bool verify_mini_debug_info(struct elf_file *file)
{
	Elf64_Shdr section;

	if (!elf_file_section(file, ".gnu_debugdata", &section))
		return true;
	file->has_unpacked_mini = elf_mini_debug_info(file) && xz_verify(file->mini->xz);
	if (file->has_unpacked_mini)
		return true;
	g_clear_pointer(&file->symbols, symbol_lookup_free);
	g_clear_pointer(&file->mini, elf_file_close);
	return false;
}

enum debug_status elf_find_debug_file(struct elf_file *file, const struct debug_search *search)
{
	const enum debug_status status = elf_attach_debug_file(file, search);
	AUTO(elf_file) *shared =
		file->debug ? open_shared_dwarf(file->debug, file->debug->name, search)
			    : open_shared_dwarf(file, link_base_of(file, search), search);
	const bool has_sound_symbols = verify_mini_debug_info(file);

	if (source_lookup_load(file, shared))
		return has_sound_symbols ? status : DEBUG_CORRUPT;
	/* The damage may affect the debug file's symbols too. */
	g_clear_pointer(&file->symbols, symbol_lookup_free);
	g_clear_pointer(&file->debug, elf_file_close);
	return DEBUG_CORRUPT;
}

void elf_resume_debug_file(struct elf_file *file, const struct debug_search *search)
{
	struct elf_file *debug = file->debug;
	struct stat status;

	if (!debug)
		return;
	elf_file_resume(debug, (search->open ?: open_as_it_is)(debug->name, search->context));
	if (!fstat(debug->fd, &status) && (uint64_t)status.st_size == debug->size &&
	    !memcmp(&status.st_mtim, &debug->modified, sizeof(status.st_mtim)))
		return;
	elf_file_unload(file);
	elf_find_debug_file(file, search);
}
