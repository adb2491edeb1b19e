/*
 * floor LIBRARY PID
 *
 * The least that tracing with uprobes can cost: programs that do nothing, on malloc, on its return
 * and on free, where heaptap would place them. Prints "ready", and stays until its input ends.
 */
#include <bpf/bpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "engine/bpf/probes/placement.h"

static int load_empty_program(void)
{
	const struct bpf_insn instructions[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	const int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, "empty", "Dual BSD/GPL",
					  instructions, G_N_ELEMENTS(instructions), NULL);

	if (program < 0)
		err(1, "cannot load a BPF program");
	return program;
}

static void attach(int program, const char *library, pid_t pid, uint64_t offset, bool on_return)
{
	g_autofree char *type = NULL;

	if (!g_file_get_contents("/sys/bus/event_source/devices/uprobe/type", &type, NULL, NULL))
		errx(1, "this kernel has no uprobes");

	struct perf_event_attr event = {
		.type = atoi(type),
		.size = sizeof(event),
		.config = on_return,
		.uprobe_path = (uintptr_t)library,
		.probe_offset = offset,
	};
	const int fd = syscall(SYS_perf_event_open, &event, pid, -1, -1, 0);

	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program))
		err(1, "cannot probe %s", library);
}

int main(int argc, char **argv)
{
	struct object library = { 0 };
	unsigned unplaced, probes = 0;

	if (argc != 3 || atoi(argv[2]) <= 0 || failed(elf_file_open(argv[1], &library.elf)))
		errx(2, "usage: floor LIBRARY PID");

	const int program = load_empty_program();
	g_autoptr(GArray) sites = placement_plan(&library, true, &unplaced);

	for (guint i = 0; i < sites->len; i++) {
		const struct probe_site *site = &g_array_index(sites, struct probe_site, i);

		if (strcmp(site->function, "malloc") != 0 && strcmp(site->function, "free") != 0)
			continue;
		for (int on_return = 0; on_return <= site->wants_return_probe;
		     on_return++, probes++)
			attach(program, argv[1], atoi(argv[2]), site->file_offset, on_return);
	}
	if (probes != 3)
		errx(1, "%s took %u probes, not 3", argv[1], probes);
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return 0;
}
