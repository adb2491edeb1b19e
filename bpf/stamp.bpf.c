/* For `heaptap bench --events`: sends the time of each hit, and wakes the reader. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual BSD/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 65536);
} ring SEC(".maps");

SEC("uprobe")
int stamp(void)
{
	__u64 now_ns = bpf_ktime_get_ns();

	bpf_ringbuf_output(&ring, &now_ns, sizeof(now_ns), BPF_RB_FORCE_WAKEUP);
	return 0;
}
