#include "engine/bpf/maps/features.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/log.h"

/* Loads a program that adds to a word on its stack. Returns 0 or an errno. */
static int try_atomic(int32_t operation)
{
	const struct bpf_insn program[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0 },
		{ .code = BPF_STX | BPF_MEM | BPF_DW, .dst_reg = BPF_REG_10, .off = -8 },
		{ .code = BPF_STX | BPF_ATOMIC | BPF_DW,
		  .dst_reg = BPF_REG_10,
		  .off = -8,
		  .imm = operation },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	AUTO_CLOSE int fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual BSD/GPL", program,
					  G_N_ELEMENTS(program), NULL);
	struct bpf_prog_info info = { 0 };
	uint32_t size = sizeof(info);

	if (fd < 0)
		return errno;
	/* An instruction that the JIT lacks sends the whole program to the interpreter. */
	if (operation & BPF_FETCH && !bpf_obj_get_info_by_fd(fd, &info, &size) &&
	    !info.jited_prog_len)
		return ENOTSUP;
	return 0;
}

struct error *feature_check_bpf(void)
{
	log_libbpf_if_debugging();

	const int cause = try_atomic(BPF_ADD);

	if (cause == EPERM || cause == EACCES)
		return error_hint(error_errno(EPERM, "cannot load BPF programs"),
				  geteuid()
					  ? "run heaptap as root, with sudo"
					  : "root needs CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN and "
					    "CAP_SYS_PTRACE; start a container with --privileged");
	if (cause)
		return error_hint(error_errno(cause, "this kernel cannot run BPF probes"),
				  "it needs CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS; "
				  "'heaptap run --engine preload' needs neither");
	if (libbpf_probe_bpf_map_type(BPF_MAP_TYPE_RINGBUF, NULL) != 1)
		return error_hint(error_new("this kernel has no BPF ring buffer"),
				  "use Linux 5.10 or later, or 'heaptap run --engine preload'");
	return NULL;
}

bool feature_fetching_atomics(void)
{
	return !try_atomic(BPF_ADD | BPF_FETCH);
}

/* Older kernels allow lazy maps at the risk of a deadlock. The fix came with this map type. */
bool feature_lazy_hash_maps(void)
{
	return libbpf_probe_bpf_map_type(BPF_MAP_TYPE_USER_RINGBUF, NULL) == 1;
}

#ifdef __x86_64__

#define SYSCALL_URETPROBE 335

enum uretprobe_call {
	CALL_IS_ABSENT,
	CALL_IS_FILTERED,
	CALL_GETS_THROUGH
};

static void exit_unfiltered(int signal_number)
{
	(void)signal_number;
	_exit(CALL_GETS_THROUGH);
}

/* Outside a probe the call is answered with SIGILL or an error, so a child makes it. */
static enum uretprobe_call try_uretprobe_call(bool with_filter)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYSCALL_URETPROBE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { G_N_ELEMENTS(rules), rules };
	/* With no exit signal, its status is kept even if SIGCHLD is ignored. */
	const pid_t child = (pid_t)syscall(SYS_clone, 0, 0, 0, 0, 0);
	int status;

	if (!child) {
		signal(SIGILL, exit_unfiltered);
		if (with_filter && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
			prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
		syscall(SYSCALL_URETPROBE);
		_exit(errno == ENOSYS  ? CALL_IS_ABSENT
		      : errno == EPERM ? CALL_IS_FILTERED
				       : CALL_GETS_THROUGH);
	}
	if (child < 0 || waitpid(child, &status, __WALL) < 0 || !WIFEXITED(status))
		return CALL_IS_FILTERED;
	return WEXITSTATUS(status);
}

bool feature_return_probes_pass_seccomp(void)
{
	return try_uretprobe_call(true) == CALL_GETS_THROUGH ||
	       try_uretprobe_call(false) == CALL_IS_ABSENT;
}

/* The system call and the care for shadow stacks came together. */
bool feature_return_probes_keep_shadow_stacks(void)
{
	return try_uretprobe_call(false) == CALL_GETS_THROUGH;
}

#else

bool feature_return_probes_pass_seccomp(void)
{
	return true;
}

/* Nothing tells whether this kernel's return probes know of the guarded control stack. */
bool feature_return_probes_keep_shadow_stacks(void)
{
	return false;
}

#endif
