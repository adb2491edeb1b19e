#include "naming/debuginfod.h"

#include <errno.h>

#include "base/clock.h"
#include "base/each.h"
#include "base/log.h"
#include "base/text.h"
#include "elf/dwarf/debug_files.h"
#include "elf/dwarf/debuginfod_cache.h"
#include "naming/debuginfod_client.h"
#include "profile/notices.h"

#define DEFAULT_SECONDS 60

struct fetching {
	unsigned seconds; /* for all files together */
	uint64_t deadline_ns;
	int cancel_fd;
	bool has_given_up;
	bool has_new_file;
	bool was_missing; /* a file that no server has */
};

static unsigned allowed_seconds(void)
{
	const char *text = getenv("DEBUGINFOD_MAXTIME");
	gint64 seconds;

	if (!text || !g_ascii_string_to_signed(text, 10, INT_MIN, INT_MAX, &seconds, NULL))
		return DEFAULT_SECONDS;
	return seconds > 0 ? seconds : INT_MAX;
}

/* A wrong file is removed, since the cache would give it for a week, and ask no server again. */
static struct elf_file *open_cached(const char *build_id)
{
	g_autofree char *path = debuginfod_cached_file(build_id);
	AUTO(elf_file) *file = NULL;

	if (!path)
		return NULL;
	if (!failed(elf_file_open(path, &file)) && elf_is_whole_build(file, build_id))
		return g_steal_pointer(&file);
	unlink(path);
	return NULL;
}

static void explain(struct fetching *fetching, const struct error *error, const char *name)
{
	if (error->errnum == ENOENT) {
		fetching->was_missing = true;
		return;
	}
	fetching->has_given_up = error->errnum != EFBIG;
	if (error->errnum == ENOSYS)
		log_notice(
			"DEBUGINFOD_URLS is set, but there is no client: install debuginfod-find "
			"(package debuginfod, or elfutils-debuginfod-client)");
	else if (error->errnum == ETIME)
		log_notice("debuginfod was too slow to send the debug file for %s. All downloads "
			   "may take %u s; DEBUGINFOD_MAXTIME changes that",
			   name, fetching->seconds);
	else if (error->errnum == EFBIG)
		log_notice("the debug file for %s is larger than DEBUGINFOD_MAXSIZE", name);
	else if (error->errnum != ECANCELED)
		log_notice("no debug file for %s from debuginfod: %s. Check DEBUGINFOD_URLS", name,
			   error->message);
}

static struct elf_file *fetch_build(struct fetching *fetching, const char *build_id,
				    const char *name)
{
	struct elf_file *file = open_cached(build_id);

	if (file || fetching->has_given_up || !is_build_id(build_id))
		return file;

	g_autofree char *printable = text_printable(name);
	g_autofree char *label = g_strconcat("downloading the debug file for ", printable, NULL);
	struct error *error =
		clock_now_ns() < fetching->deadline_ns
			? debuginfod_download(&(struct download){
				  build_id, label, fetching->deadline_ns, fetching->cancel_fd })
			: error_errno(ETIME, "no time is left");

	if (error) {
		explain(fetching, error, name);
		error_free(error);
		return NULL;
	}
	file = open_cached(build_id);
	if (!file)
		log_notice(
			"ignored what debuginfod sent for %s: it is damaged, or of another build",
			name);
	fetching->has_new_file |= file != NULL;
	return file;
}

/* Returns false if the servers answered that they do not have its debug file. */
static bool fetch_module(struct fetching *fetching, const struct module *module)
{
	const char *name = file_name(module->path);

	fetching->was_missing = false;

	AUTO(elf_file) *file = fetch_build(fetching, module->build_id, name);
	g_autofree char *shared_id = file ? elf_shared_dwarf_id(file) : NULL;

	if (shared_id)
		elf_file_close(fetch_build(fetching, shared_id, name));
	return file || !fetching->was_missing;
}

bool debuginfod_fetch(const GArray *modules, int cancel_fd)
{
	if (!modules->len || !debuginfod_is_wanted())
		return false;

	g_autofree char *cache = debuginfod_cache_folder();
	g_autofree bool *is_missing = g_new(bool, modules->len);
	struct fetching fetching = { .seconds = allowed_seconds(), .cancel_fd = cancel_fd };

	if (!cache || g_mkdir_with_parents(cache, 0700) || access(cache, W_OK)) {
		log_notice(
			"debuginfod has no cache that it can write to: set DEBUGINFOD_CACHE_PATH");
		return false;
	}
	fetching.deadline_ns = clock_now_ns() + fetching.seconds * NS_PER_S;
	for (guint i = 0; i < modules->len; i++)
		is_missing[i] = !fetch_module(&fetching, &g_array_index(modules, struct module, i));

	g_autofree char *list =
		notice_list_modules(&(struct stacks){ .modules = (GArray *)modules }, is_missing);

	if (list)
		log_notice("debuginfod has no debug file for %s", list);
	return fetching.has_new_file;
}
