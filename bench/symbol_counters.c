/* heaptap traces a fork of itself, which marks each iteration with the public header. */
#include <errno.h>
#include <heaptap.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "bench/symbol_iteration.h"
#include "bench/symbol_measure.h"
#include "trace/trace.h"

#define MARKED_PASSES 5

static struct error *run_passes(const struct symbol_case *symbol_case, const char *region)
{
	for (int pass = 0; pass < MARKED_PASSES; pass++) {
		struct iteration iteration;

		heaptap_region_begin(region);
		TRY(iteration_open(&iteration, symbol_case));
		iteration_look_up(&iteration, symbol_case);
		heaptap_region_end();
		TRY(iteration_close(&iteration, symbol_case));
	}
	return NULL;
}

/* A region counts one thread, and with one CPU no second thread helps to unpack. */
static void keep_to_one_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* Regions are named by number, since the names of cases may be long, or alike. */
static G_NORETURN void run_child(const struct symbol_suite *suite, int gate)
{
	char go;

	if (read(gate, &go, 1) != 1)
		_exit(1);
	keep_to_one_cpu();
	for (guint i = 0; i < suite->cases->len; i++) {
		g_autofree char *region = g_strdup_printf("%u", i);

		if (run_passes(suite->cases->pdata[i], region))
			_exit(1);
	}
	_exit(0);
}

/* Closing the gate without a byte ends the child. */
static struct error *trace_child(pid_t child, int gate, struct profile **profile)
{
	struct trace_settings settings = TRACE_SETTINGS_DEFAULT;
	struct trace *trace;

	settings.stacks = STACKS_NONE;
	settings.max_overhead_percent = NO_OVERHEAD_LIMIT;
	TRY(trace_attach(&settings, child, &trace));
	send(gate, "", 1, MSG_NOSIGNAL);
	while (trace_advance(trace, NS_PER_S, -1))
		;
	*profile = trace_finish(trace);
	return NULL;
}

static const struct region *whole_regions(const struct profile *profile, guint count)
{
	const struct process *child = profile->processes->len ? profile->processes->pdata[0] : NULL;

	if (!child || !profile_is_complete(profile) || child->regions->len != count)
		return NULL;

	const struct region *regions = (const struct region *)child->regions->data;

	for (guint i = 0; i < count; i++) {
		if (regions[i].passes != MARKED_PASSES)
			return NULL;
	}
	return regions;
}

struct error *suite_count_in_kernel(const struct symbol_suite *suite, struct profile **profile,
				    const struct region **regions)
{
	int gate[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate))
		return error_errno(errno, "cannot make a socket");

	const pid_t child = fork();

	if (child == 0) {
		close(gate[1]);
		run_child(suite, gate[0]);
	}

	struct error *error = child < 0 ? error_errno(errno, "cannot fork")
					: trace_child(child, gate[1], profile);

	close(gate[0]);
	close(gate[1]);
	if (child > 0)
		waitpid(child, NULL, 0);
	TRY(error);
	*regions = whole_regions(*profile, suite->cases->len);
	return *regions ? NULL : error_new("the trace missed some of the marked passes");
}
