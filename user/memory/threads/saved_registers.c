#include "memory/threads/saved_registers.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sched.h>

#include "base/cleanup.h"
#include "base/each.h"
#include "base/embed.h"
#include "base/log.h"

EMBED(registers_object, "bpf/registers.o");

/* union bpf_iter_link_info as Linux 6.1 has it for tasks, which older headers lack. */
struct task_filter {
	uint32_t tid, pid, pid_fd, unused;
};

/* The program stays loaded, since a trace may scan many processes. */
static void *load_program(G_GNUC_UNUSED void *unused)
{
	if (access("/sys/kernel/btf/vmlinux", R_OK))
		return NULL;
	log_libbpf_if_debugging();

	struct bpf_object *object = bpf_object__open_mem(
		registers_object, registers_object_end - registers_object, NULL);

	if (object && !bpf_object__load(object))
		return object;
	log_debug("cannot read registers through BPF: %s", g_strerror(errno));
	bpf_object__close(object);
	return NULL;
}

static int link_to_process(pid_t pid)
{
	static GOnce once = G_ONCE_INIT;
	const struct bpf_object *object = g_once(&once, load_program, NULL);

	if (!object)
		return -1;

	const int program = bpf_program__fd(bpf_object__next_program(object, NULL));
	struct task_filter filter = { .pid = pid };
	LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = (void *)&filter,
		    .iter_info_len = sizeof(filter));
	const int link = bpf_link_create(program, 0, BPF_TRACE_ITER, &options);

	/* An older kernel lists the threads of all processes. */
	return link >= 0 ? link : bpf_link_create(program, 0, BPF_TRACE_ITER, NULL);
}

static void read_records(int link, pid_t pid, GArray *records)
{
	const int fd = link < 0 ? -1 : bpf_iter_create(link);
	AUTO_FCLOSE FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");
	struct saved_thread record;

	g_array_set_size(records, 0);
	while (stream && fread(&record, sizeof(record), 1, stream) == 1)
		if (record.pid == (uint32_t)pid)
			g_array_append_val(records, record);
}

/* When we run on a thread's CPU, the kernel has saved all of that thread's registers. */
static bool visit_busy_cpus(const GArray *records)
{
	cpu_set_t allowed;
	bool has_moved = false;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return false;
	FOR_EACH(const struct saved_thread, record, records) {
		cpu_set_t only = { 0 };

		if (record->busy_cpu < 0)
			continue;
		CPU_SET(record->busy_cpu, &only);
		has_moved |= !sched_setaffinity(0, sizeof(only), &only);
	}
	if (has_moved)
		sched_setaffinity(0, sizeof(allowed), &allowed);
	return has_moved;
}

GArray *saved_registers_read(pid_t pid, bool refreshes)
{
	GArray *records = g_array_new(false, false, sizeof(struct saved_thread));
	AUTO_CLOSE int link = link_to_process(pid);

	read_records(link, pid, records);
	if (refreshes && visit_busy_cpus(records))
		read_records(link, pid, records);
	return records;
}
