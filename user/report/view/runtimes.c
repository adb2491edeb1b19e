#include "report/view/runtimes.h"

#include <fnmatch.h>

#include "base/text.h"
#include "report/view/story.h"

#define SITES_LOOKED_AT 20
#define SITES_ADVISED_ON 1000
#define MAX_NAME_BYTES 32 /* fnmatch() recurses for each */
/* CPython and PHP pool every block up to this size, so few such reach malloc while they do. */
#define POOLED_BYTES 512
#define UNPOOLED_SHARE 0.8
/* Stands for each interpreted function, unless every function has its own copy of it. */
#define V8_INTERPRETER "Builtins_InterpreterEntryTrampoline"

static const struct runtime runtimes[] = {
	{ "?(lib)python*([0-9.])?(.so*)", "the Python interpreter",
	  "Python's tracemalloc module shows which lines keep the objects.",
	  "CPython keeps objects of up to 512 bytes in its own pools, out of malloc's sight. While "
	  "it runs, `heaptap scan PID` shows their types and the variables that hold them. To see "
	  "which lines make them, start it with PYTHONMALLOC=malloc.",
	  .pools_can_be_off = true },
	{ "?(lib)php?(-fpm|-cgi)*([0-9.])?(.so*)", "the PHP interpreter",
	  "Look for an array or a static property that the script keeps adding to.",
	  "PHP keeps its values in its own pools, out of malloc's sight. To see each one, start it "
	  "with USE_ZEND_ALLOC=0.",
	  .pools_can_be_off = true },
	{ "?(lib)perl*([0-9.])?(.so*)", "the Perl interpreter",
	  "Look for a hash or an array that the script keeps adding to, or for a cycle of "
	  "references. Devel::MAT shows which.",
	  .pools_can_be_off = false },
	{ "@(node|nodejs|libnode.so*)", "Node.js",
	  "Look for Buffers or handles that the script keeps. A heap snapshot (node "
	  "--heapsnapshot-signal) shows what holds them.",
	  "JavaScript objects live in V8's own heap, so only native memory is counted here. For "
	  "the rest, use node --heap-prof.",
	  .names_advice = "To see the script's own functions, start node with --perf-basic-prof "
			  "--interpreted-frames-native-stack, and trace again." },
	{ "@(java|libjvm.so)", "the JVM",
	  "Start it with -XX:NativeMemoryTracking=summary, and jcmd PID VM.native_memory shows "
	  "which of its parts grows.",
	  "Java objects live in the JVM's own heap, so only native memory is counted here. For the "
	  "rest, use jcmd PID GC.class_histogram.",
	  .names_advice = "To see Java's methods, trace again, and run `jcmd PID Compiler.perfmap` "
			  "shortly before that trace ends.",
	  .stacks_advice = "For stacks that have every compiled method, start Java with "
			   "-XX:+PreserveFramePointer." },
	{ "libart.so", "the Android runtime",
	  "am dumpheap shows the Java objects that it keeps this memory for.",
	  "Java and Kotlin objects live in ART's own heap, so only native memory is counted here. "
	  "For the rest, use am dumpheap.",
	  .pools_can_be_off = false },
	{ "?(lib)ruby*([-0-9.])?(.so*)", "the Ruby interpreter",
	  "ObjectSpace.dump_all shows which objects the script keeps.",
	  "Ruby keeps small objects in its own pages, out of malloc's sight. For those, use "
	  "ObjectSpace.dump_all.",
	  .pools_can_be_off = false },
};

const struct runtime *runtime_of_module(const char *path)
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
	const struct runtime *runtime = runtime_of_module(process->process->name);

	for (guint i = 0; i < MIN(process->sites->len, SITES_LOOKED_AT); i++) {
		const struct view_stack *at =
			g_array_index(process->sites, struct view_site, i).call.stack;

		for (; at && !runtime; at = at->caller)
			if (at->frame->module)
				runtime = runtime_of_module(at->frame->module->path);
	}
	return runtime;
}

/* A pool's arena is one mapping of 256 KiB, or of 1 or 2 MiB. */
static bool maps_arenas(const struct map_site *site)
{
	return site->mapped_bytes == site->calls * 256 * KIB ||
	       site->mapped_bytes == site->calls * MIB ||
	       site->mapped_bytes == site->calls * 2 * MIB;
}

const struct runtime *runtime_of_pools(const struct map_site *site, const struct view_call *call)
{
	const struct runtime *runtime =
		call->stack && call->stack->frame->module
			? runtime_of_module(call->stack->frame->module->path)
			: NULL;

	return runtime && runtime->pools_can_be_off && maps_arenas(site) ? runtime : NULL;
}

static bool has_pools_off(const struct process *process)
{
	const struct histogram *sizes = &process->allocation_sizes;
	uint64_t small = 0;

	FOR_EACH(const struct map_site, site, process->map_sites)
		if (maps_arenas(site))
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
	return runtime->pools_hint;
}

static bool lacks_jit_name(const struct view_call *call)
{
	const struct view_stack *story = story_of_call(call);

	if (story && !story->frame->module && story->frame->source->function)
		return false;
	for (const struct view_stack *at = call->stack; at; at = at->caller)
		if ((!at->frame->module && !at->frame->source->function) ||
		    g_str_equal(at->frame->name, V8_INTERPRETER))
			return true;
	return false;
}

static bool has_jit_frame(const struct view_stack *at)
{
	while (at && at->frame->module)
		at = at->caller;
	return at;
}

/* Rust starts every thread through this function. */
static bool is_rust(const struct view_stack *at)
{
	while (at && !strstr(at->frame->name, "__rust_begin_short_backtrace"))
		at = at->caller;
	return at;
}

const char *runtime_lines_advice(const struct view_site *site)
{
	const struct view_stack *story = story_of_call(&site->call);

	return story && !story->frame->source->file && is_rust(story)
		       ? "To see lines, and the functions that Rust has inlined, build with debug "
			 "= \"line-tables-only\" in Cargo's release profile. That leaves the code "
			 "as it is."
		       : NULL;
}

char *runtime_jit_advice(const struct view_process *process, bool (*is_chosen)(const struct site *))
{
	const struct runtime *runtime = find_runtime(process);
	uint64_t all = 0, unnamed = 0, broken = 0;

	if (!runtime || !runtime->names_advice)
		return NULL;
	for (guint i = 0; i < MIN(process->sites->len, SITES_ADVISED_ON); i++) {
		const struct view_site *site = &g_array_index(process->sites, struct view_site, i);
		const uint64_t bytes = is_chosen(site->figures) ? site->figures->live_bytes : 0;

		all += bytes;
		unnamed += bytes && lacks_jit_name(&site->call) ? bytes : 0;
		broken += bytes && !site->figures->stack_complete && has_jit_frame(site->call.stack)
				  ? bytes
				  : 0;
	}

	GString *text = g_string_new(unnamed > all / 10 ? runtime->names_advice : NULL);
	g_autofree char *pid = g_strdup_printf("%d", process->process->pid);

	if (process->process->ending == ENDING_RUNNING)
		g_string_replace(text, "PID", pid, 1);
	if (runtime->stacks_advice && broken > all / 10)
		g_string_append_printf(text, "%s%s", text->len ? " " : "", runtime->stacks_advice);
	return g_string_free(text, !text->len);
}
