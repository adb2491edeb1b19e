#include "cli/profile_target.h"

#include <sys/stat.h>

#include "base/log.h"
#include "profile/file.h"

#define SUFFIX ".heap"
#define MAX_NAME_BYTES 64

static char *unused_path(const char *stem, unsigned first_number)
{
	struct stat file;

	for (unsigned number = first_number;; number++) {
		char *path = number ? g_strdup_printf("%s.%u" SUFFIX, stem, number)
				    : g_strconcat(stem, SUFFIX, NULL);

		if (lstat(path, &file))
			return path;
		g_free(path);
	}
}

static char *default_stem(const char *name, pid_t pid)
{
	g_autofree char *base = g_path_get_basename(name);

	g_strcanon(base, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+-._", '_');
	return g_strdup_printf("heaptap.%.*s.%d", MAX_NAME_BYTES, base, pid);
}

struct error *profile_target_open(struct profile_target *target, const char *path, const char *name,
				  pid_t pid)
{
	g_autofree char *stem = default_stem(name, pid);

	*target = (struct profile_target){ .path = path ? g_strdup(path) : unused_path(stem, 0) };
	if (path) {
		TRY(output_open(path, &target->stream));
	} else {
		TRY(safe_path_find(target->path, false, &target->place));
		TRY(output_replace(&target->place, target->path, &target->stream));
	}

	const struct safe_path *place = output_path(target->stream);

	target->snapshot_stem = g_strdup(place ? target->path : stem);
	if (g_str_has_suffix(target->snapshot_stem, SUFFIX))
		target->snapshot_stem[strlen(target->snapshot_stem) - strlen(SUFFIX)] = '\0';
	TRY(safe_path_find(place ? target->path : stem, false, &target->snapshot_place));
	if (place) {
		safe_path_clear(&target->place);
		target->place = safe_path_copy(place, place->name);
		/* The stream only showed that the path can be written: each save opens its own. */
		g_clear_pointer(&target->stream, output_free);
	}
	return NULL;
}

void profile_target_close(struct profile_target *target)
{
	output_free(target->stream);
	g_free(target->snapshot_stem);
	safe_path_clear(&target->snapshot_place);
	safe_path_clear(&target->place);
	g_free(target->path);
}

static struct error *save(const struct profile *profile, const struct safe_path *place,
			  const char *shown_path)
{
	AUTO(output) *output = NULL;

	TRY(output_replace(place, shown_path, &output));
	profile_write(profile, output_stream(output));
	return output_commit(output);
}

static bool save_during_trace(struct profile *profile, const struct safe_path *place,
			      const char *path)
{
	struct error *error = save(profile, place, path);

	profile_free(profile);
	if (error)
		log_error("%s; the trace goes on", error->message);
	return !failed(error);
}

void profile_target_checkpoint(struct profile *profile, void *context)
{
	const struct profile_target *target = context;

	save_during_trace(profile, &target->place, target->path);
}

void profile_target_snapshot(struct profile *profile, void *context)
{
	const struct profile_target *target = context;
	g_autofree char *path = unused_path(target->snapshot_stem, 1);
	g_autofree char *name = g_path_get_basename(path);

	if (save_during_trace(profile, &(struct safe_path){ target->snapshot_place.folder, name },
			      path))
		log_notice("saved a snapshot as %s", path);
}

static struct error *save_elsewhere(struct error *error, const struct profile_target *target,
				    const struct profile *profile)
{
	const char *const folders[] = { g_get_tmp_dir(), "/var/tmp", "/dev/shm",
					"/data/local/tmp" };
	g_autofree char *name = g_path_get_basename(target->snapshot_stem);

	for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
		/* In a new folder, where nobody can have put a link. */
		g_autofree char *folder = g_build_filename(folders[i], "heaptap-XXXXXX", NULL);

		if (!g_mkdtemp_full(folder, 0711))
			continue;

		g_autofree char *path = g_strconcat(folder, "/", name, SUFFIX, NULL);
		struct safe_path place;
		const bool is_saved =
			!failed(safe_path_find(path, false, &place) ?: save(profile, &place, path));

		safe_path_clear(&place);
		if (is_saved)
			return error_hint(error, "the profile was saved as %s instead", path);
		rmdir(folder);
	}
	return error;
}

struct error *profile_target_save(struct profile_target *target, const struct profile *profile)
{
	if (target->stream)
		profile_write(profile, output_stream(target->stream));

	struct error *error = target->stream ? output_commit(target->stream)
					     : save(profile, &target->place, target->path);

	return error ? save_elsewhere(error, target, profile) : NULL;
}
