#include "report/view/runtimes.h"

#include <fnmatch.h>

#include "base/text.h"

#define SITES_LOOKED_AT 20
#define MAX_NAME_BYTES 32 /* fnmatch() recurses for each */
/* CPython and PHP pool every block up to this size, so few such reach malloc while they do. */
#define POOLED_BYTES 512
#define UNPOOLED_SHARE 0.8

static const struct runtime {
	const char *names; /* of its programs and libraries, as one extended wildcard */
	bool pools_can_be_off;
	const char *hint;
} runtimes[] = {
	{ "?(lib)python*([0-9.])?(.so*)", true,
	  "CPython keeps objects of up to 512 bytes in its own pools, out of malloc's sight. To "
	  "see each one, start it with PYTHONMALLOC=malloc." },
	{ "?(lib)php?(-fpm|-cgi)*([0-9.])?(.so*)", true,
	  "PHP keeps its values in its own pools, out of malloc's sight. To see each one, start it "
	  "with USE_ZEND_ALLOC=0." },
	{ "@(node|nodejs|libnode.so*)", false,
	  "JavaScript objects live in V8's own heap, so only native memory is counted here. For "
	  "the rest, use node --heap-prof." },
	{ "@(java|libjvm.so)", false,
	  "Java objects live in the JVM's own heap, so only native memory is counted here. For the "
	  "rest, use jcmd PID GC.class_histogram." },
	{ "libart.so", false,
	  "Java and Kotlin objects live in ART's own heap, so only native memory is counted here. "
	  "For the rest, use am dumpheap." },
	{ "?(lib)ruby*([-0-9.])?(.so*)", false,
	  "Ruby keeps small objects in its own pages, out of malloc's sight. For those, use "
	  "ObjectSpace.dump_all." },
};

static const struct runtime *runtime_named(const char *path)
{
	const char *name = file_name(path);

	for (size_t i = 0; i < G_N_ELEMENTS(runtimes) && strlen(name) <= MAX_NAME_BYTES; i++)
		if (!fnmatch(runtimes[i].names, name, FNM_EXTMATCH))
			return &runtimes[i];
	return NULL;
}

/* A script's process has the script's name, but its stacks show what runs it. */
static const struct runtime *find_runtime(const struct view_process *process)
{
	const struct runtime *runtime = runtime_named(process->process->name);

	for (guint i = 0; i < MIN(process->sites->len, SITES_LOOKED_AT); i++) {
		const struct view_stack *at =
			g_array_index(process->sites, struct view_site, i).call.stack;

		for (; at && !runtime; at = at->caller)
			if (at->frame->module)
				runtime = runtime_named(at->frame->module->path);
	}
	return runtime;
}

static bool has_pools_off(const struct process *process)
{
	const struct histogram *sizes = &process->allocation_sizes;
	uint64_t small = 0;

	/* A pool's arena is one mapping of 256 KiB, or of 1 or 2 MiB. */
	FOR_EACH(const struct map_site, site, process->map_sites)
		if (site->mapped_bytes == site->calls * 256 * KIB ||
		    site->mapped_bytes == site->calls * MIB ||
		    site->mapped_bytes == site->calls * 2 * MIB)
			return false;
	for (uint32_t i = 0; i < sizes->length && bin_floor(sizes->bins[i].bin) < POOLED_BYTES; i++)
		small += sizes->bins[i].count;
	return small > UNPOOLED_SHARE * process->totals.allocations;
}

const char *runtime_pools_hint(const struct view_process *process)
{
	const struct runtime *runtime = find_runtime(process);

	if (!runtime || (runtime->pools_can_be_off && has_pools_off(process->process)))
		return NULL;
	return runtime->hint;
}
