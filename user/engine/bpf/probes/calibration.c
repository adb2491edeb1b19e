#include "engine/bpf/probes/calibration.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/each.h"
#include "base/log.h"
#include "base/units.h"
#include "target/files.h"

enum {
	ROUNDS = 9,
	CALLS_PER_ROUND = 16
};

/* Every kernel emulates a jump, and single-steps a move. */
#ifdef __x86_64__
#define EMULATED "jmp 1f\n1: "
#define STEPPED "mov %rdi, %rax\n"
#else
#define EMULATED "b 1f\n1: "
#define STEPPED "mov x9, x0\n"
#endif
__asm__(".pushsection .text\n.balign 16\n"
	"start_emulated: " EMULATED "ret\n"
	"start_stepped: " STEPPED "ret\n"
	".popsection");

__attribute__((visibility("hidden"))) void start_emulated(void), start_stepped(void);

static struct error *define_event(struct tracefs *tracefs, uint32_t *event)
{
	g_autoptr(GArray) mappings = NULL;

	TRY(maps_read(getpid(), &mappings));
	FOR_EACH(const struct mapping, own, mappings) {
		const uint64_t base = own->start - own->offset;
		const uint64_t offsets[] = { (uintptr_t)start_emulated - base,
					     (uintptr_t)start_stepped - base };

		if ((uintptr_t)start_emulated - own->start < own->end - own->start) {
			AUTO_CLOSE int file = target_open_mapped(NULL, getpid(), own);

			return tracefs_define(tracefs, file, offsets, G_N_ELEMENTS(offsets), false,
					      event);
		}
	}
	return error_new("cannot find heaptap's own code");
}

/* Takes the quickest round. The perf event's counting costs about as much as our programs. */
static uint64_t time_calls(void (*function)(void))
{
	uint64_t best_ns = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		const uint64_t start_ns = clock_now_ns();

		for (int i = 0; i < CALLS_PER_ROUND; i++)
			function();
		best_ns = MIN(best_ns, clock_now_ns() - start_ns);
	}
	return best_ns / CALLS_PER_ROUND;
}

/* To copy an event for a new task, the kernel opens the event once more. */
static uint64_t time_copy(uint32_t event)
{
	uint64_t best_ns = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		const uint64_t start_ns = clock_now_ns();
		AUTO_CLOSE int fd = tracefs_event_open(event, gettid(), 0);

		best_ns = MIN(best_ns, clock_now_ns() - start_ns);
	}
	return best_ns;
}

static void close_event(void *fd)
{
	close(GPOINTER_TO_INT(fd));
}

struct error *calibrate(struct tracefs *tracefs, struct probe_costs *costs, struct job *closing)
{
	uint32_t event = 0;
	uint64_t hits = 0;

	TRY(define_event(tracefs, &event));

	const int fd = tracefs_event_open(event, gettid(), 0);

	if (fd < 0)
		return error_hint(
			error_errno(errno == EACCES ? EPERM : errno, "cannot open a uprobe"),
			"see 'heaptap doctor'");
	ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
	*costs = (struct probe_costs){ time_calls(start_emulated), time_calls(start_stepped),
				       time_copy(event) };

	const bool has_fired = read(fd, &hits, sizeof(hits)) > 0 && hits;

	job_start(closing, close_event, GINT_TO_POINTER(fd));
	if (!has_fired)
		return error_hint(error_new("this kernel accepts uprobes, but they do not fire"),
				  "try 'heaptap run --engine preload'");
	log_debug("a probe costs %s if emulated and %s if stepped",
		  format_duration(costs->emulated_ns).text,
		  format_duration(costs->stepped_ns).text);
	return NULL;
}
