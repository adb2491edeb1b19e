#include "engine/bpf/calibration.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"

enum {
	ROUNDS = 9,
	CALLS_PER_ROUND = 16
};

/* Each returns its argument. The first two start with a jump, which every kernel emulates. */
#ifdef __x86_64__
#define EMULATED "jmp 1f\n1: "
#define STEPPED "mov %rdi, %rax\n"
#else
#define EMULATED "b 1f\n1: "
#define STEPPED "mov x9, x0\n"
#endif
__asm__(".pushsection .text\n.balign 16\n"
	"pretend_malloc: " EMULATED STEPPED "ret\n"
	"pretend_free: " EMULATED STEPPED "ret\n"
	"pretend_slow_free: " STEPPED "ret\n"
	".popsection");

typedef uintptr_t pretend_call(uintptr_t size_and_address);
__attribute__((visibility("hidden"))) pretend_call pretend_malloc, pretend_free, pretend_slow_free;

static struct error *define_sites(struct probes *probes, bool with_return_probe,
				  struct probe_set **set)
{
	g_autoptr(GArray) mappings = NULL;

	TRY(maps_read(getpid(), &mappings));
	for (guint i = 0; i < mappings->len; i++) {
		const struct mapping *own = &g_array_index(mappings, struct mapping, i);
		const uint64_t base = own->start - own->offset;

		if ((uintptr_t)pretend_malloc - own->start >= own->end - own->start)
			continue;

		AUTO_CLOSE int file = target_open_mapped(NULL, getpid(), own);
		const struct call_shape frees = { .action = CALL_FREE, .pointer_arg = 1 };
		const struct probe_site sites[] = {
			{ .file_offset = (uintptr_t)pretend_malloc - base,
			  .shape = { .action = CALL_ALLOCATE, .size_arg = 1 },
			  .wants_return_probe = with_return_probe },
			{ .file_offset = (uintptr_t)pretend_free - base, .shape = frees },
			{ .file_offset = (uintptr_t)pretend_slow_free - base, .shape = frees },
		};

		return probes_define(probes, file,
				     g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(*sites)),
							 sites, G_N_ELEMENTS(sites)),
				     set);
	}
	return error_new("cannot find heaptap's own code");
}

/* The quickest round, since the others were interrupted. */
static uint64_t time_call(pretend_call *call)
{
	uint64_t best_ns = UINT64_MAX;

	for (uintptr_t round = 0; round < ROUNDS; round++) {
		const uint64_t start_ns = clock_now_ns();

		for (uintptr_t i = 1; i <= CALLS_PER_ROUND; i++)
			call(64 * (round * CALLS_PER_ROUND + i));
		best_ns = MIN(best_ns, clock_now_ns() - start_ns);
	}
	return best_ns / CALLS_PER_ROUND;
}

static struct error *measure(struct probes *probes, const struct probe_set *set, struct slot *slot)
{
	struct probe_costs costs;

	/* An event stays open on the first thread that it is opened on. */
	for (guint i = 0; i < set->events->len; i++) {
		AUTO_CLOSE int fd = probe_event_open(set->events->pdata[i], gettid());

		if (fd < 0)
			return error_hint(error_errno(errno == EACCES ? EPERM : errno,
						      "cannot open a uprobe"),
					  "see 'heaptap doctor'");
	}
	slot->counts->is_silent = true;
	slot->counts->is_counting = true;

	const uint64_t malloc_ns = time_call(pretend_malloc);

	costs.emulated_ns = time_call(pretend_free);
	costs.stepped_ns = time_call(pretend_slow_free);
	costs.return_ns = malloc_ns - MIN(malloc_ns, costs.emulated_ns);
	if (!slot->counts->unmatched_frees)
		return error_hint(error_new("this kernel accepts uprobes, but they do not fire"),
				  "try 'heaptap run --engine preload'");
	log_debug("a probe costs %s if emulated and %s if stepped; a return probe %s",
		  format_duration(costs.emulated_ns).text, format_duration(costs.stepped_ns).text,
		  format_duration(costs.return_ns).text);
	probes_set_costs(probes, &costs);
	return NULL;
}

struct error *calibrate(struct probes *probes, struct slots *slots, bool with_return_probe)
{
	struct probe_set *set;
	struct slot *slot;

	TRY(define_sites(probes, with_return_probe, &set));
	TRY(slots_take(slots, getpid(), &slot));

	struct error *error = measure(probes, set, slot);

	slots_release(slots, slot);
	return error;
}
