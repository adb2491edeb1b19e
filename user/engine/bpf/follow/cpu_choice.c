#include "engine/bpf/follow/cpu_choice.h"

#include <bpf/libbpf.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/cleanup.h"

#define HOLD_POLL_MS 2

static enum cpu_wait wait_on(const struct cpu_choice *self, uint32_t cpu)
{
	const volatile struct control *control = self->programs->control;

	return control->cpu_waits[cpu % WAIT_CELLS];
}

static bool pin(pid_t tid, uint32_t cpu)
{
	cpu_set_t only = { 0 };

	CPU_SET(cpu, &only);
	return !sched_setaffinity(tid, sizeof(only), &only);
}

static bool become_real_time(int below_highest, uint32_t cpu)
{
	const struct sched_param priority = { sched_get_priority_max(SCHED_FIFO) - below_highest };

	return !sched_setscheduler(0, SCHED_FIFO, &priority) && pin(0, cpu);
}

/* A call names the CPU that a probe has taken, or is NO_CPU if the ptrace thread is overdue. */
static int change_places(void *context, void *call, G_GNUC_UNUSED size_t bytes)
{
	const struct cpu_choice *self = context;
	volatile struct control *control = self->programs->control;
	const uint32_t taken_cpu = control->ptrace_thread_cpu, own_cpu = control->standby_cpu;

	if (wait_on(self, taken_cpu) == WAIT_NONE && *(const uint32_t *)call != NO_CPU)
		return 0;
	/* No probe must take itself for the ptrace thread's obstacle halfway through. */
	control->ptrace_thread_cpu = NO_CPU;
	control->standby_cpu = taken_cpu;
	control->ptrace_thread_cpu = own_cpu;
	pin(self->ptrace_thread, own_cpu);
	pin(0, taken_cpu);
	return 0;
}

static uint32_t next_allowed_cpu(const struct cpu_choice *self, uint32_t cpu)
{
	do
		cpu = (cpu + 1) % CPU_SETSIZE;
	while (!CPU_ISSET(cpu, &self->allowed));
	return cpu;
}

static void *stand_by(void *context)
{
	struct cpu_choice *self = context;
	volatile struct control *control = self->programs->control;
	const uint32_t cpu = next_allowed_cpu(self, control->ptrace_thread_cpu);
	struct pollfd sources[] = { { self->programs->standby_calls, POLLIN, 0 },
				    { self->stop_fd, POLLIN, 0 } };

	if (!become_real_time(1, cpu))
		return NULL;
	control->standby_cpu = cpu;
	while (!sources[1].revents)
		if (poll(sources, G_N_ELEMENTS(sources), -1) > 0)
			ring_buffer__consume(self->standby_calls);
	control->standby_cpu = NO_CPU;
	return NULL;
}

void cpu_choice_init(struct cpu_choice *self, const struct programs *programs)
{
	*self = (struct cpu_choice){
		.programs = programs, .reader = gettid(), .denied_cpu = NO_CPU, .stop_fd = -1
	};
	sched_getaffinity(0, sizeof(self->allowed), &self->allowed);
	programs->control->ptrace_thread_cpu = programs->control->standby_cpu = NO_CPU;
}

void cpu_choice_start(struct cpu_choice *self)
{
	const int cpu = sched_getcpu();

	self->ptrace_thread = gettid();
	if (!become_real_time(0, cpu))
		return;
	self->programs->control->ptrace_thread_cpu = cpu;
	if (CPU_COUNT(&self->allowed) < 2)
		return;
	self->standby_calls =
		ring_buffer__new(self->programs->standby_calls, change_places, self, NULL);
	self->stop_fd = eventfd(0, EFD_CLOEXEC);
	if (self->standby_calls && self->stop_fd >= 0)
		self->standby = g_thread_try_new("heaptap-standby", stand_by, self, NULL);
}

static void deny_to_reader(struct cpu_choice *self, uint32_t cpu)
{
	cpu_set_t rest = self->allowed;

	if (cpu != NO_CPU)
		CPU_CLR(cpu, &rest);
	if (cpu != self->denied_cpu && !sched_setaffinity(self->reader, sizeof(rest), &rest))
		self->denied_cpu = cpu;
}

void cpu_choice_stop(struct cpu_choice *self)
{
	if (self->standby) {
		eventfd_write(self->stop_fd, 1);
		g_thread_join(self->standby);
	}
	deny_to_reader(self, NO_CPU);
	ring_buffer__free(self->standby_calls);
	close_fd(&self->stop_fd);
}

void cpu_choice_move_reader(struct cpu_choice *self, uint32_t cpu)
{
	if (__sync_bool_compare_and_swap(&self->programs->control->cpu_waits[cpu % WAIT_CELLS],
					 WAIT_READER, WAIT_READER_KNOWN))
		deny_to_reader(self, cpu);
}

int cpu_choice_free_reader(struct cpu_choice *self)
{
	if (self->denied_cpu != NO_CPU && wait_on(self, self->denied_cpu) >= WAIT_READER)
		return HOLD_POLL_MS;
	deny_to_reader(self, NO_CPU);
	return -1;
}
