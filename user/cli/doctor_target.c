#include "base/text.h"
#include "cli/doctor.h"
#include "engine/bpf/follow/images.h"
#include "engine/bpf/probes/placement.h"
#include "memory/allocators/in_use.h"
#include "profile/names.h"
#include "target/process.h"

/* The entry points that nearly all of a program's calls go to. */
static bool is_busy(const struct probe_site *site)
{
	static const char *const names[] = { "malloc", "calloc", "realloc", "free", NULL };

	return site->shape.action != CALL_RET && g_strv_contains(names, site->function);
}

static void examine_allocator(struct object *object)
{
	const struct object_traits *traits = object_traits(object);
	unsigned unplaced;
	g_autoptr(GArray) sites = placement_plan(object, true, &unplaced);
	g_autoptr(GString) names = g_string_new(NULL);
	g_autoptr(GString) stepped = g_string_new(NULL);

	for (enum allocator allocator = 0; allocator < ALLOCATOR_COUNT; allocator++)
		if (traits->allocators & 1U << allocator)
			g_string_append_printf(names, "%s%s", names->len ? " and " : "",
					       allocator_name(allocator));
	FOR_EACH(const struct probe_site, site, sites)
		if (is_busy(site) && !site->is_emulated)
			g_string_append_printf(stepped, "%s%s", stepped->len ? ", " : "",
					       site->function);
	verdict_ok("allocator", "%s in %s, %u probe sites", names->str, object->path, sites->len);
	if (stepped->len)
		verdict_limit("speed", error_new("the kernel must single-step the probes on %s",
						 stepped->str));
	if (unplaced)
		verdict_limit("entry points",
			      error_new("%u cannot be probed, so counts will be marked incomplete",
					unplaced));
}

static struct error *examine_files(pid_t pid, const GArray *mappings)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	bool has_allocator = false;

	for (guint i = 0; i < mappings->len; i++) {
		struct object *object = g_array_index(mappings, struct code_mapping, i).object;

		if (!object || !g_hash_table_add(seen, object))
			continue;
		if (!object->elf && object->path[0] == '/')
			verdict_limit("files",
				      error_new("cannot read %s, so its frames get no names",
						object->path));
		if (object->elf && elf_file_header(object->elf)->e_ident[EI_CLASS] != ELFCLASS64)
			return error_hint(
				error_new("it is a 32-bit program, which heaptap cannot trace"),
				"trace a 64-bit build of it");
		if (object_traits(object)->allocators) {
			examine_allocator(object);
			has_allocator = true;
		}
	}
	if (!has_allocator)
		return error_hint(error_new(NO_KNOWN_ALLOCATOR),
				  "trace an unstripped build, or see 'heaptap explain %d'", pid);
	verdict_ok("in use", "%s", allocator_name(allocator_in_use(pid, mappings)));
	return NULL;
}

bool examine_target(pid_t pid)
{
	AUTO(object_cache) *cache = object_cache_new();
	g_autoptr(GArray) mappings = NULL;
	g_autofree char *command = process_command(pid);
	g_autofree char *printable = text_printable(command);

	printf("\npid %d: %s\n", pid, printable);

	struct error *error =
		object_cache_scan_untraced(cache, pid, &mappings) ?: examine_files(pid, mappings);

	if (error)
		verdict_problem("target", error);
	return !error;
}
