#include "agent/preload/seccomp.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <string.h>

#include "agent/shared/system.h"

#ifdef __aarch64__
#define OUR_AUDIT_ARCH AUDIT_ARCH_AARCH64
#else
#define OUR_AUDIT_ARCH AUDIT_ARCH_X86_64
#endif

/* The kernel's limit for all of a thread's filters, with four extra for each filter. */
#define MAX_INSTRUCTIONS 32768

/* Every thread's filters, each after an instruction whose k is its length. */
static struct sock_filter filters[MAX_INSTRUCTIONS];
static _Atomic uint32_t filters_end;
static _Atomic bool forbids_everything;

static bool jump_is_taken(uint16_t code, uint32_t value, uint32_t operand)
{
	return BPF_OP(code) == BPF_JEQ	 ? value == operand
	       : BPF_OP(code) == BPF_JGT ? value > operand
	       : BPF_OP(code) == BPF_JGE ? value >= operand
					 : value & operand;
}

/* Knows the instructions that libseccomp and most people use, and takes any other for a kill. */
static uint32_t run_filter(const struct sock_filter *step, const struct sock_filter *end,
			   const struct seccomp_data *call)
{
	for (uint32_t value = 0; step < end; step++) {
		if (step->code == (BPF_RET | BPF_K))
			return step->k;
		if (step->code == (BPF_LD | BPF_W | BPF_ABS) && step->k <= sizeof(*call) - 4)
			memcpy(&value, (const char *)call + step->k, sizeof(value));
		else if (step->code == (BPF_ALU | BPF_AND | BPF_K))
			value &= step->k;
		else if (step->code == (BPF_JMP | BPF_JA))
			step += step->k;
		else if (BPF_CLASS(step->code) == BPF_JMP && BPF_SRC(step->code) == BPF_K)
			step += jump_is_taken(step->code, value, step->k) ? step->jt : step->jf;
		else
			break;
	}
	return SECCOMP_RET_KILL_PROCESS;
}

static bool is_allowed(const struct seccomp_data *call)
{
	const struct sock_filter *end = filters + filters_end;

	for (const struct sock_filter *at = filters; at < end; at += 1 + at->k) {
		const uint32_t action =
			run_filter(at + 1, at + 1 + at->k, call) & SECCOMP_RET_ACTION_FULL;

		if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG)
			return false;
	}
	return !forbids_everything;
}

long guarded_system_call(long number, long a, long b, long c, long d, long e, long f)
{
	const struct seccomp_data call = { .nr = number,
					   .arch = OUR_AUDIT_ARCH,
					   .args = { a, b, c, d, e, f } };

	return is_allowed(&call) ? system_call(number, a, b, c, d, e, f) : -EPERM;
}

bool seccomp_admits_library(void)
{
	/* The next program's library will not know the filters. The loader's calls are left out. */
	static const int used[] = {
		SYS_clock_gettime,  SYS_connect,   SYS_fcntl,	  SYS_fgetxattr, SYS_futex,
		SYS_getpid,	    SYS_gettid,	   SYS_getrusage, SYS_getuid,	 SYS_madvise,
		SYS_mremap,	    SYS_nanosleep, SYS_ppoll,	  SYS_prctl,	 SYS_recvmsg,
		SYS_rt_sigprocmask, SYS_sendto,	   SYS_faccessat, SYS_tgkill,	 SYS_getgid,
		SYS_geteuid,	    SYS_getegid,   SYS_prlimit64, SYS_fstat,	 SYS_newfstatat
	};
	struct seccomp_data call = { .arch = OUR_AUDIT_ARCH };

	for (size_t i = 0; i < sizeof(used) / sizeof(*used); i++) {
		call.nr = used[i];
		if (!is_allowed(&call))
			return false;
	}
	return true;
}

void seccomp_learn_filter(const struct sock_fprog *filter)
{
	const uint32_t start = filters_end;

	if (!filter) {
		/* Either the call will fail, or an earlier filter forbids looking. */
		forbids_everything |= start;
		return;
	}
	if (start + 1 + filter->len > MAX_INSTRUCTIONS) {
		forbids_everything = true;
		return;
	}
	filters[start].k = filter->len;
	memcpy(&filters[start + 1], filter->filter, filter->len * sizeof(*filters));
	filters_end = start + 1 + filter->len;
}

void seccomp_forbid_everything(void)
{
	forbids_everything = true;
}
