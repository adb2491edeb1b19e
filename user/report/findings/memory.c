#include "report/findings/parts.h"

#include "base/text.h"
#include "report/findings/footprint.h"

/* Less than either is not worth a reader's attention. */
#define NOTABLE_BYTES (4 * MIB)
#define NOTABLE_PERCENT 5
/* Fewer may only be waiting for a thread that joins them in order. */
#define NOTABLE_UNJOINED_THREADS 16

struct advice {
	uint64_t bytes;
	char *text;
};

struct adviser {
	const struct process *process;
	const struct memory_reading *memory;
	GArray *advice; /* struct advice */
};

/* Says the size, and then the text, if the size is measured and notable. */
G_GNUC_PRINTF(3, 4)
static void advise(struct adviser *adviser, struct figure size, const char *format, ...)
{
	const uint64_t bytes = figure_or_zero(size);

	if (bytes <
	    MAX(NOTABLE_BYTES, figure_or_zero(adviser->memory->rss_bytes) / 100 * NOTABLE_PERCENT))
		return;

	const struct advice advice = { bytes, FORMAT_ARGUMENTS(format) };

	g_array_append_val(adviser->advice, advice);
}

static void advise_on_glibc(struct adviser *adviser)
{
	const struct memory_reading *memory = adviser->memory;
	const uint64_t extra_arenas = figure_or_zero(memory->arenas) - 1;

	advise(adviser, memory->heap_free_parts.trimmable,
	       "is free, and malloc_trim(0) would return it to the kernel. Call that after a burst "
	       "of work, or on a timer.");
	if (extra_arenas > 1)
		advise(adviser, memory->extra_arena_free_bytes,
		       "is free in %s that threads made, %s in each on average and %s at most. No "
		       "arena can use another's%s. MALLOC_ARENA_MAX=2 makes threads share it.",
		       count_of(extra_arenas, "extra arena").text,
		       format_size(figure_or_zero(memory->extra_arena_free_bytes) / extra_arenas)
			       .text,
		       format_measured_size(memory->most_arena_free_bytes).text,
		       figure_or_zero(memory->heap_free_parts.arena_tops) >
				       figure_or_zero(memory->extra_arena_free_bytes) / 2
			       ? ", and a trim leaves most of it"
			       : "");
	advise(adviser, memory->heap_free_parts.arena_tops,
	       "is free at the tops of arenas, where malloc_trim leaves it. With "
	       "MALLOC_TRIM_THRESHOLD_=131072, free() returns it.");
}

/* How an allocator other than glibc's is made to return its wholly free pages. */
static const char *cure_for(enum allocator allocator)
{
	switch (allocator) {
	case ALLOCATOR_JEMALLOC:
		return " mallctl(\"arena.4096.purge\") returns what it can. With "
		       "MALLOC_CONF=background_thread:true, jemalloc does so by itself, even while "
		       "the program is idle.";
	case ALLOCATOR_TCMALLOC:
		return " MallocExtension_ReleaseFreeMemory() returns what it can. With "
		       "TCMALLOC_AGGRESSIVE_DECOMMIT=1, free() does so, at some cost in speed.";
	case ALLOCATOR_MIMALLOC:
		return " mi_collect(true), called in each thread, returns what it can. With "
		       "MIMALLOC_PURGE_DELAY=0 (before 2.1, MIMALLOC_DECOMMIT_DELAY=0), free() "
		       "does "
		       "so.";
	case ALLOCATOR_BIONIC:
	case ALLOCATOR_SCUDO:
		return " mallopt(M_PURGE, 0) returns what it can. After mallopt(M_DECAY_TIME, 0), "
		       "free() does so.";
	case ALLOCATOR_MUSL:
		return " musl has no trim: it unmaps a group of up to 32 blocks once all of them "
		       "are "
		       "free. Free blocks of one size together, or link with another allocator.";
	default:
		return "";
	}
}

static void advise_on_free_memory(struct adviser *adviser)
{
	const struct process *process = adviser->process;
	const struct memory_reading *memory = adviser->memory;
	const struct ledger *ledger = &memory->ledger;
	const bool is_traced = is_measured(memory->time_ns);

	if (is_measured(memory->arenas))
		advise_on_glibc(adviser);
	else
		advise(adviser,
		       figure_of(figure_or_zero(ledger->heap_free) -
				 figure_or_zero(memory->heap_free_parts.pinned)),
		       "is free, on pages with no live block, which the allocator keeps for "
		       "reuse.%s",
		       cure_for(process->allocator));
	advise(adviser, memory->heap_free_parts.pinned,
	       "is free, but pinned: scattered live blocks share its pages, so no trim can return "
	       "it. Keep long-lived blocks apart from short-lived ones%s.",
	       is_traced ? "" : "; `heaptap run` names their call sites");
}

static void advise_on_heap(struct adviser *adviser)
{
	const struct process *process = adviser->process;
	const struct memory_reading *memory = adviser->memory;
	const struct ledger *ledger = &memory->ledger;
	const bool is_traced = is_measured(memory->time_ns);

	advise_on_free_memory(adviser);
	if (!is_traced &&
	    figure_or_zero(ledger->heap_in_use) > figure_or_zero(memory->rss_bytes) / 2)
		advise(adviser, ledger->heap_in_use,
		       "is in blocks that the program holds. `heaptap scan %d` shows what they "
		       "are, who holds them and "
		       "which are lost. If they grow, `heaptap attach %d` shows who allocates "
		       "them.",
		       process->pid, process->pid);
	advise(adviser, ledger->anonymous,
	       "is outside the heap: direct mmap calls, a runtime's own pools, or static data.%s",
	       is_traced ? "" : " A trace lists mmap calls by site.");
}

static void advise_on_stacks(struct adviser *adviser)
{
	const struct memory_reading *memory = adviser->memory;
	const uint64_t stacks = figure_or_zero(memory->ledger.stacks);
	const uint64_t threads = figure_or_zero(memory->unjoined_threads);
	const uint64_t bytes = figure_or_zero(memory->unjoined_stack_bytes);

	/* Little of such a stack is resident, but in the end no more threads can be mapped. */
	if (threads >= NOTABLE_UNJOINED_THREADS) {
		const struct advice advice = {
			bytes,
			g_strdup_printf("is in the stacks of %s that ended and were never "
					"joined. Join them with pthread_join, or detach them.",
					count_of(threads, "thread").text)
		};

		g_array_append_val(adviser->advice, advice);
	}
	advise(adviser, figure_of(stacks - MIN(stacks, bytes)),
	       "is in stacks, which keep the depth that they once reached. Use fewer threads, or "
	       "smaller frames.");
}

static void advise_on_mappings(struct adviser *adviser)
{
	const struct memory_reading *memory = adviser->memory;
	const struct memory_group *largest_file = NULL;
	uint64_t file_bytes = 0;

	FOR_EACH(const struct memory_group, group, memory->mappings) {
		const uint64_t bytes = group->bytes - MIN(group->bytes, group->anonymous_bytes);
		g_autofree char *name = memory_group_phrase(group);

		if (group->kind == MEMORY_FILE) {
			largest_file = largest_file ?: group;
			file_bytes += bytes;
		} else if (memory_kind_is_shared(group->kind)) {
			advise(adviser, figure_of(bytes),
			       "is shared memory, in %s of %s. The kernel cannot drop it, and it "
			       "counts in the RSS of every process that has touched it.%s",
			       count_of(group->count, "mapping").text, name,
			       group->count > 1
				       ? " If their number keeps rising, munmap is missing."
				       : "");
		}
	}
	if (largest_file && file_bytes > figure_or_zero(memory->rss_bytes) / 2) {
		g_autofree char *name = memory_group_phrase(largest_file);

		advise(adviser, figure_of(file_bytes),
		       "is code and mapped files, above all %s. That is no leak: the kernel drops "
		       "these pages when it needs them.",
		       name);
	}
}

/* For a profile from before mappings were listed. */
static void advise_on_unlisted_mappings(struct adviser *adviser)
{
	const struct memory_reading *memory = adviser->memory;
	const uint64_t tracer_bytes = figure_or_zero(memory->tracer_bytes);

	if (figure_or_zero(memory->ledger.files) > figure_or_zero(memory->rss_bytes) / 2)
		advise(adviser, memory->ledger.files,
		       "is code and mapped files, outside the heap. The kernel drops these pages "
		       "when it needs them.");
	advise(adviser, figure_of(figure_or_zero(memory->ledger.shared) - tracer_bytes),
	       "is in shared mappings, outside the heap. It counts in the RSS of every process "
	       "that has touched it.");
}

static void advise_on_descriptors(struct adviser *adviser)
{
	FOR_EACH(const struct memory_group, group, adviser->memory->descriptors) {
		g_autofree char *name = memory_group_phrase(group);

		advise(adviser, figure_of(group->bytes),
		       "more is held by open descriptors of %s (%s), and is not in the RSS. "
		       "Closing "
		       "them frees it, unless another process has them too.",
		       name, count_of(group->count, "file").text);
	}
}

static void advise_on_rest(struct adviser *adviser)
{
	const struct memory_reading *memory = adviser->memory;

	if (memory->heap_obstacle == HEAP_OBSTACLE_GO)
		advise(adviser, memory->ledger.anonymous,
		       "is mostly the heap of Go's runtime. To see what holds it, " GO_HEAP_ADVICE
		       ".");
	advise_on_stacks(adviser);
	if (memory->mappings->len)
		advise_on_mappings(adviser);
	else
		advise_on_unlisted_mappings(adviser);
	advise_on_descriptors(adviser);
	advise(adviser, memory->huge_page_bytes,
	       "is in transparent huge pages, each resident as a whole once one byte is touched. "
	       "If the data is sparse, use MADV_NOHUGEPAGE or prctl(PR_SET_THP_DISABLE).");
	advise(adviser, memory->lazy_free_bytes,
	       "was given up with MADV_FREE. It stays in RSS only until the kernel needs it.");
	advise(adviser, memory->swap_bytes, "more is in swap, so RSS understates what it uses.");
}

DEFINE_LARGEST_FIRST(largest_first, struct advice, bytes)

static const char *const obstacle_texts[] = {
	[HEAP_OBSTACLE_ALLOCATOR] =
		("heaptap reads only the heaps of glibc, musl, jemalloc, tcmalloc, mimalloc and "
		 "scudo from outside. Another is split by `heaptap run`, if that sees the "
		 "program's exec, every stack, and the allocator's calls of mmap"),
	[HEAP_OBSTACLE_LAYOUT] =
		"heaptap does not recognise this version or build of the allocator",
	[HEAP_OBSTACLE_DENIED] = "we may not read the process's memory. Run heaptap as root",
	[HEAP_OBSTACLE_SWAPPED] = "part of it is in swap, and reading would bring that back",
	[HEAP_OBSTACLE_UNSTEADY] =
		"it changed too fast to be read, or is damaged. Try again at a quieter moment",
	[HEAP_OBSTACLE_SCATTERED] = "brk failed, and glibc keeps no list of what it mapped instead",
	[HEAP_OBSTACLE_TIME] =
		"reading it took too long, or too much memory. `heaptap explain` has no such limit",
	[HEAP_OBSTACLE_SKIPPED] = "it was not read",
	[HEAP_OBSTACLE_GO] = "heaptap does not read Go's",
};

/* Adds the largest, unless the findings have it already, and frees all the texts. */
static void add_advice(GArray *findings, GArray *advice, guint most)
{
	g_array_sort(advice, largest_first);
	for (guint i = 0; i < advice->len; i++) {
		const struct advice *item = &g_array_index(advice, struct advice, i);
		g_autofree char *text = item->text;
		g_autofree char *whole =
			g_strconcat(format_size(item->bytes).text, " ", text, NULL);

		if (i < most && !findings_say(findings, whole))
			findings_add(findings, FINDING_ADVICE, 0, "%s", whole);
	}
}

void findings_add_memory(GArray *findings, const struct process *process)
{
	const struct memory_reading *memory = &process->memory;
	g_autoptr(GArray) advice = g_array_new(false, false, sizeof(struct advice));
	struct adviser adviser = { process, memory, advice };

	if (!is_measured(memory->ledger.files))
		return;
	if (is_measured(memory->ledger.heap_free))
		advise_on_heap(&adviser);
	advise_on_rest(&adviser);
	add_advice(findings, advice, advice->len);
	if (memory->heap_obstacle) {
		findings_add(findings, FINDING_FACT, 0,
			     "The heap is counted as anonymous memory: %s.",
			     obstacle_texts[memory->heap_obstacle]);
		findings_set_role(findings, ROLE_NOTE);
	}
}

void findings_add_cure(GArray *findings, const struct process *process)
{
	g_autoptr(GArray) advice = g_array_new(false, false, sizeof(struct advice));
	const guint first = findings->len;

	advise_on_free_memory(&(struct adviser){ process, &process->memory, advice });
	add_advice(findings, advice, 1);
	findings_demote(findings, first, ROLE_NEXT);
}
