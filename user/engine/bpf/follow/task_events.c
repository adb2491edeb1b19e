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
#define CATCH_BYTES_PER_CPU (64 * KIB)
#define LARGEST_RECORD_BYTES (PATH_MAX + 256)

struct cpu_reading {
	size_t bytes;  /* in this reading */
	bool was_full; /* when it last had any, so that we have told of a loss already */
};

struct sideband {
	struct perf_buffer *buffers;
	GArray *notices; /* read, but not yet visited */
	struct cpu_reading *readings;
	int64_t clock_offset_ns;
	int cpus;
	const volatile struct control *control;
	uint32_t unsent_notices;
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
	struct probe_notice probe;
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

static enum notice_kind kind_of_probe_notice(enum probe_notice_kind kind)
{
	switch (kind) {
	case PROBE_NOTICE_FORK:
	case PROBE_NOTICE_VFORK:
		return NOTICE_BIRTH;
	case PROBE_NOTICE_CLAIM:
		return NOTICE_CLAIM;
	case PROBE_NOTICE_DYING:
		return NOTICE_DYING;
	default:
		return NOTICE_CATCH;
	}
}

static enum bpf_perf_event_ret keep_notice(void *context, int cpu, struct perf_event_header *header)
{
	struct sideband *sideband = context;
	const struct task_record *task = (const struct task_record *)header;
	struct cpu_reading *reading = &sideband->readings[cpu];
	const bool may_be_old_loss = reading->was_full && !reading->bytes;
	struct notice notice = { .pid = (pid_t)task->pid };

	memcpy(&notice.time_ns, (const char *)header + header->size - sizeof(uint64_t),
	       sizeof(uint64_t));
	reading->bytes += header->size;
	if (header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT) {
		notice.kind = header->type == PERF_RECORD_FORK ? NOTICE_FORK : NOTICE_EXIT;
		notice.tid = (pid_t)task->tid;
		notice.parent_pid = (pid_t)task->parent_pid;
		notice.parent_tid = (pid_t)task->parent_tid;
	} else if (header->type == PERF_RECORD_SAMPLE) {
		const struct sample_record *sample = (const struct sample_record *)header;

		notice.kind = kind_of_probe_notice(sample->probe.kind);
		notice.tid = (pid_t)sample->tid;
		notice.time_ns = sample->time_ns;
		notice.probe = sample->probe;
	} else if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
		notice.kind = NOTICE_EXEC;
		g_strlcpy(notice.name, ((const struct comm_record *)header)->name,
			  sizeof(notice.name));
	} else if (header->type == PERF_RECORD_MMAP2) {
		notice.kind = NOTICE_CODE;
		notice.mapping = mapping_from((const struct mmap_record *)header);
	} else if (header->type == PERF_RECORD_LOST && !may_be_old_loss) {
		notice.kind = NOTICE_LOST;
	} else {
		return LIBBPF_PERF_EVENT_CONT;
	}
	notice.time_ns += sideband->clock_offset_ns;
	g_array_append_val(sideband->notices, notice);
	return LIBBPF_PERF_EVENT_CONT;
}

static void clear_notice(void *notice)
{
	g_free(((struct notice *)notice)->mapping.name);
}

/*
 * One event for each CPU, which hears of every process. Events on the targets would take one for
 * each thread and CPU, and a setuid program would shake them off.
 */
struct error *sideband_open(const struct programs *programs, enum sideband_kind kind,
			    struct sideband **out)
{
	const bool hears_all = kind == SIDEBAND_NOTICES;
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
					 .comm = hears_all,
					 .comm_exec = hears_all,
					 .mmap = hears_all,
					 .mmap2 = hears_all,
					 .watermark = hears_all,
					 .wakeup_events = 1 /* bytes, or else samples */ };
	struct sideband *sideband = *out = g_new0(struct sideband, 1);

	sideband->notices = g_array_new(FALSE, FALSE, sizeof(struct notice));
	g_array_set_clear_func(sideband->notices, clear_notice);
	sideband->clock_offset_ns = kernel_clock_offset_ns();
	sideband->cpus = MAX(libbpf_num_possible_cpus(), 0);
	sideband->readings = g_new0(struct cpu_reading, sideband->cpus);
	sideband->control = programs->control;
	sideband->buffers = perf_buffer__new_raw(
		hears_all ? programs->notices : programs->catch_requests,
		(hears_all ? BUFFER_BYTES_PER_CPU : CATCH_BYTES_PER_CPU) / getpagesize(), &event,
		keep_notice, sideband, NULL);
	if (!sideband->buffers)
		return error_hint(
			error_errno(errno, "cannot listen for new processes and libraries"),
			"see 'heaptap doctor'");
	return NULL;
}

void sideband_close(struct sideband *sideband)
{
	if (!sideband)
		return;
	perf_buffer__free(sideband->buffers);
	g_array_unref(sideband->notices);
	g_free(sideband->readings);
	g_free(sideband);
}

int sideband_fd(const struct sideband *sideband)
{
	return perf_buffer__epoll_fd(sideband->buffers);
}

static int by_time(gconstpointer left, gconstpointer right)
{
	const struct notice *a = left;
	const struct notice *b = right;

	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

/* The kernel tells of a loss only with the next record on that CPU, which may never come. */
static bool may_have_lost_any(struct sideband *sideband)
{
	const uint32_t unsent_notices = sideband->control->unsent_notices;
	bool has_lost = unsent_notices != sideband->unsent_notices;

	sideband->unsent_notices = unsent_notices;
	for (int cpu = 0; cpu < sideband->cpus; cpu++) {
		struct cpu_reading *reading = &sideband->readings[cpu];
		const bool is_full = reading->bytes > BUFFER_BYTES_PER_CPU - LARGEST_RECORD_BYTES;

		if (reading->bytes)
			*reading = (struct cpu_reading){ .was_full = is_full };
		has_lost |= is_full;
	}
	return has_lost;
}

bool sideband_read(struct sideband *sideband,
		   void (*visit)(const struct notice *notice, void *context), void *context)
{
	/* A later notice may be the effect of one on a CPU that we have passed already. */
	const uint64_t until_ns = clock_now_ns();
	const struct notice loss = { .kind = NOTICE_LOST, .time_ns = until_ns };
	GArray *notices = sideband->notices;
	guint visited = 0;

	perf_buffer__consume(sideband->buffers);
	if (may_have_lost_any(sideband))
		g_array_append_val(notices, loss);
	g_array_sort(notices, by_time);
	for (; visited < notices->len; visited++) {
		const struct notice *notice = &g_array_index(notices, struct notice, visited);

		if (notice->time_ns > until_ns)
			break;
		visit(notice, context);
	}
	g_array_remove_range(notices, 0, visited);
	return notices->len;
}
