#include "engine/bpf/follow/task_events.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/units.h"

#define BUFFER_BYTES_PER_CPU (256 * KIB)
#define SEIZE_BYTES_PER_CPU (64 * KIB)
#define LARGEST_RECORD_BYTES (PATH_MAX + 256)

struct cpu_reading {
	size_t bytes;  /* in this reading */
	bool was_full; /* at the last reading that had bytes; that loss has been reported */
};

struct task_event_reader {
	struct perf_buffer *buffers;
	GArray *pending; /* read, but not yet visited */
	struct cpu_reading *readings;
	int64_t clock_offset_ns;
	int cpus;
	const volatile struct control *control;
	uint32_t unsent_messages;
};

struct task_record {
	struct perf_event_header header;
	uint32_t pid, parent_pid, tid, parent_tid;
};

struct __attribute__((packed)) sample_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t time_ns;
	uint32_t size;
	struct probe_message probe;
};

struct comm_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	char name[];
};

struct mmap_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t address, length, offset;
	uint32_t major, minor;
	uint64_t inode, generation;
	uint32_t protection, flags;
	char name[];
};

int64_t kernel_clock_offset_ns(void)
{
	g_autofree char *text = NULL;
	char *at;

	if (!g_file_get_contents("/proc/self/timens_offsets", &text, NULL, NULL) ||
	    !g_str_has_prefix(text, "monotonic"))
		return 0;

	const int64_t seconds = g_ascii_strtoll(text + strlen("monotonic"), &at, 10);

	return seconds * (int64_t)NS_PER_S + g_ascii_strtoll(at, NULL, 10);
}

static struct mapping mapping_from(const struct mmap_record *record)
{
	struct mapping mapping = { .start = record->address,
				   .end = record->address + record->length,
				   .offset = record->offset,
				   .inode = record->inode,
				   .device = makedev(record->major, record->minor),
				   .executable = true,
				   .writable = record->protection & PROT_WRITE,
				   .shared = record->flags & MAP_SHARED,
				   .name = g_strdup(record->name) };

	mapping_trim_name(mapping.name);
	return mapping;
}

static enum task_event_kind kind_of_probe_message(enum probe_message_kind kind)
{
	switch (kind) {
	case MESSAGE_FORK:
	case MESSAGE_VFORK:
		return TASK_BIRTH;
	case MESSAGE_CLAIM:
		return TASK_CLAIM;
	case MESSAGE_DYING:
		return TASK_DYING;
	default:
		return TASK_SEIZE_REQUEST;
	}
}

static enum bpf_perf_event_ret keep_event(void *context, int cpu, struct perf_event_header *header)
{
	struct task_event_reader *reader = context;
	const struct task_record *task = (const struct task_record *)header;
	struct cpu_reading *reading = &reader->readings[cpu];
	const bool may_be_old_loss = reading->was_full && !reading->bytes;
	struct task_event event = { .pid = (pid_t)task->pid };

	memcpy(&event.time_ns, (const char *)header + header->size - sizeof(uint64_t),
	       sizeof(uint64_t));
	reading->bytes += header->size;
	if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT) {
		event.kind = header->type == PERF_RECORD_FORK ? TASK_FORK : TASK_EXIT;
		event.tid = (pid_t)task->tid;
		event.parent_pid = (pid_t)task->parent_pid;
		event.parent_tid = (pid_t)task->parent_tid;
	} else if (header->type == PERF_RECORD_SAMPLE) {
		const struct sample_record *sample = (const struct sample_record *)header;

		event.kind = kind_of_probe_message(sample->probe.kind);
		event.tid = (pid_t)sample->tid;
		event.time_ns = sample->time_ns;
		event.probe = sample->probe;
	} else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
		event.kind = TASK_EXEC;
		g_strlcpy(event.name, ((const struct comm_record *)header)->name,
			  sizeof(event.name));
	} else if (header->type == PERF_RECORD_MMAP2) {
		event.kind = TASK_CODE;
		event.mapping = mapping_from((const struct mmap_record *)header);
	} else if (header->type == PERF_RECORD_LOST && !may_be_old_loss) {
		event.kind = TASK_LOST;
	} else {
		return LIBBPF_PERF_EVENT_CONT;
	}
	event.time_ns += reader->clock_offset_ns;
	g_array_append_val(reader->pending, event);
	return LIBBPF_PERF_EVENT_CONT;
}

static void clear_event(void *event)
{
	g_free(((struct task_event *)event)->mapping.name);
}

/*
 * Opens one perf event for each CPU, which reports every process. On the targets themselves, each
 * thread would need one for each CPU, and the exec of a setuid program would close them.
 */
struct error *task_events_open(const struct programs *programs, enum task_events_kind kind,
			       struct task_event_reader **out)
{
	const bool reads_all = kind == READ_TASK_EVENTS;
	struct perf_event_attr event = { .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(event),
					 .config = PERF_COUNT_SW_BPF_OUTPUT,
					 .sample_period = 1,
					 .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
							PERF_SAMPLE_RAW,
					 .sample_id_all = true,
					 .use_clockid = true,
					 .clockid = CLOCK_MONOTONIC,
					 .task = true,
					 .comm = reads_all,
					 .comm_exec = reads_all,
					 .mmap = reads_all,
					 .mmap2 = reads_all,
					 .watermark = reads_all,
					 .wakeup_events = 1 /* bytes, or else samples */ };
	struct task_event_reader *reader = *out = g_new0(struct task_event_reader, 1);

	reader->pending = g_array_new(FALSE, FALSE, sizeof(struct task_event));
	g_array_set_clear_func(reader->pending, clear_event);
	reader->clock_offset_ns = kernel_clock_offset_ns();
	reader->cpus = MAX(libbpf_num_possible_cpus(), 0);
	reader->readings = g_new0(struct cpu_reading, reader->cpus);
	reader->control = programs->control;
	reader->buffers = perf_buffer__new_raw(
		reads_all ? programs->task_events : programs->seize_requests,
		(reads_all ? BUFFER_BYTES_PER_CPU : SEIZE_BYTES_PER_CPU) / getpagesize(), &event,
		keep_event, reader, NULL);
	if (!reader->buffers)
		return error_hint(
			error_errno(errno, "cannot listen for new processes and libraries"),
			"see 'heaptap doctor'");
	return NULL;
}

void task_events_close(struct task_event_reader *reader)
{
	if (!reader)
		return;
	perf_buffer__free(reader->buffers);
	g_array_unref(reader->pending);
	g_free(reader->readings);
	g_free(reader);
}

int task_events_fd(const struct task_event_reader *reader)
{
	return perf_buffer__epoll_fd(reader->buffers);
}

static int by_time(gconstpointer left, gconstpointer right)
{
	const struct task_event *a = left;
	const struct task_event *b = right;

	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

/* The kernel tells of a loss only with the next record on that CPU, which may never come. */
static bool may_have_lost_any(struct task_event_reader *reader)
{
	const uint32_t unsent_messages = reader->control->unsent_messages;
	bool has_lost = unsent_messages != reader->unsent_messages;

	reader->unsent_messages = unsent_messages;
	for (int cpu = 0; cpu < reader->cpus; cpu++) {
		struct cpu_reading *reading = &reader->readings[cpu];
		const bool is_full = reading->bytes > BUFFER_BYTES_PER_CPU - LARGEST_RECORD_BYTES;

		if (reading->bytes)
			*reading = (struct cpu_reading){ .was_full = is_full };
		has_lost |= is_full;
	}
	return has_lost;
}

bool task_events_read(struct task_event_reader *reader,
		      void (*visit)(const struct task_event *event, void *context), void *context)
{
	/* A later event may be the effect of one on a CPU that we have passed already. */
	const uint64_t until_ns = clock_now_ns();
	const struct task_event loss = { .kind = TASK_LOST, .time_ns = until_ns };
	GArray *pending = reader->pending;
	guint visited = 0;

	perf_buffer__consume(reader->buffers);
	if (may_have_lost_any(reader))
		g_array_append_val(pending, loss);
	g_array_sort(pending, by_time);
	for (; visited < pending->len; visited++) {
		const struct task_event *event =
			&g_array_index(pending, struct task_event, visited);

		if (event->time_ns > until_ns)
			break;
		visit(event, context);
	}
	g_array_remove_range(pending, 0, visited);
	return pending->len;
}
