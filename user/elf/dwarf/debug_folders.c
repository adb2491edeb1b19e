#include "elf/dwarf/debug_folders.h"

#include <fts.h>
#include <sys/stat.h>

#include "elf/file.h"

static void remember(GHashTable *listing, const char *key, const char *path)
{
	GPtrArray *paths = g_hash_table_lookup(listing, key);

	if (!paths) {
		paths = g_ptr_array_new();
		g_hash_table_insert(listing, g_strdup(key), paths);
	}
	g_ptr_array_add(paths, g_strdup(path));
}

static void list_file(GHashTable *listing, const char *path)
{
	g_autofree char *name = g_path_get_basename(path);
	AUTO(elf_file) *file = NULL;

	remember(listing, name, path);
	if (!failed(elf_file_open(path, &file)) && elf_file_build_id(file))
		remember(listing, elf_file_build_id(file), path);
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static GHashTable *list_folder(const char *folder)
{
	GHashTable *listing = g_hash_table_new(g_str_hash, g_str_equal);
	char *const roots[] = { (char *)folder, NULL };
	FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV,
			     compare_names);

	if (!walk)
		return listing;
	for (const FTSENT *entry; (entry = fts_read(walk));) {
		if (entry->fts_info == FTS_F ||
		    (entry->fts_info == FTS_SL &&
		     g_file_test(entry->fts_path, G_FILE_TEST_IS_REGULAR)))
			list_file(listing, entry->fts_path);
	}
	fts_close(walk);
	return listing;
}

const GPtrArray *debug_folder_files(const char *folder, const char *build_id_or_name)
{
	static GHashTable *listings;
	static GMutex lock;
	g_autoptr(GMutexLocker) held G_GNUC_UNUSED = g_mutex_locker_new(&lock);

	if (!listings)
		listings = g_hash_table_new(g_str_hash, g_str_equal);
	if (!g_hash_table_contains(listings, folder))
		g_hash_table_insert(listings, g_strdup(folder), list_folder(folder));
	return g_hash_table_lookup(g_hash_table_lookup(listings, folder), build_id_or_name);
}
