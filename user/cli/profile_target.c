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

char *profile_default_path(const char *name, pid_t pid)
{
	g_autofree char *stem = default_stem(name, pid);

	return unused_path(stem, 0);
}

struct error *profile_target_open(struct profile_target *target, const char *path, const char *name,
				  pid_t pid)
{
	*target = (struct profile_target){ .path = path ? g_strdup(path)
							: profile_default_path(name, pid) };
	TRY((path ? output_open : output_replace)(target->path, &target->stream));
	target->final_path = g_strdup(output_final_path(target->stream));
	if (!output_replaces_file(target->stream)) {
		target->snapshot_stem = default_stem(name, pid);
		return NULL;
	}
	/* That was a trial: each checkpoint makes a draft of its own. */
	g_clear_pointer(&target->stream, output_free);
	target->snapshot_stem = g_strdup(target->path);
	if (g_str_has_suffix(target->path, SUFFIX))
		target->snapshot_stem[strlen(target->path) - strlen(SUFFIX)] = '\0';
	return NULL;
}

void profile_target_close(struct profile_target *target)
{
	output_free(target->stream);
	g_free(target->snapshot_stem);
	g_free(target->final_path);
	g_free(target->path);
}

static bool save_in_passing(struct profile *profile, const char *path)
{
	struct error *error = profile_save(profile, path);

	profile_free(profile);
	if (error)
		log_error("%s; the trace goes on", error->message);
	return !failed(error);
}

void profile_target_checkpoint(struct profile *profile, void *target)
{
	save_in_passing(profile, ((const struct profile_target *)target)->final_path);
}

void profile_target_snapshot(struct profile *profile, void *target)
{
	g_autofree char *path =
		unused_path(((const struct profile_target *)target)->snapshot_stem, 1);

	if (save_in_passing(profile, path))
		log_notice("saved a snapshot as %s", path);
}

static struct error *rescue(struct error *error, const struct profile_target *target,
			    const struct profile *profile)
{
	const char *const folders[] = { g_get_tmp_dir(), "/var/tmp", "/dev/shm",
					"/data/local/tmp" };
	g_autofree char *name = g_path_get_basename(target->snapshot_stem);

	for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
		/* In a folder of our own, where nobody can have put a link. */
		g_autofree char *folder = g_build_filename(folders[i], "heaptap-XXXXXX", NULL);

		if (!g_mkdtemp_full(folder, 0711))
			continue;

		g_autofree char *path = g_strconcat(folder, "/", name, SUFFIX, NULL);

		if (!failed(profile_save(profile, path)))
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
					     : profile_save(profile, target->final_path);

	return error ? rescue(error, target, profile) : NULL;
}
