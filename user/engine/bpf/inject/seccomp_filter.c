#include "engine/bpf/inject/seccomp_filter.h"

#include <errno.h>
#include <linux/filter.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "engine/bpf/inject/machine.h"
#include "target/process.h"

struct error *seccomp_filters_read(pid_t tid, GPtrArray **filters)
{
	struct process_status status;

	*filters = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	TRY(process_read_status(tid, &status));
	if (status.seccomp_mode == SECCOMP_MODE_DISABLED)
		return NULL;
	if (status.seccomp_mode != SECCOMP_MODE_FILTER)
		return error_new("it is in seccomp's strict mode");
	for (;;) {
		const long index = (*filters)->len;
		const long length = ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, NULL);

		if (length < 0 && errno == ENOENT && index)
			return NULL;
		if (length < 0)
			break;

		/* Another thread may add a filter between the two calls. */
		GArray *filter =
			g_array_sized_new(FALSE, FALSE, sizeof(struct sock_filter), BPF_MAXINSNS);

		g_ptr_array_add(*filters, g_array_set_size(filter, length));
		if (ptrace(PTRACE_SECCOMP_GET_FILTER, tid, index, filter->data) != length)
			break;
	}
	return error_hint(error_errno(errno, "its seccomp filter cannot be read"),
			  "run heaptap with CAP_SYS_ADMIN and under no filter of its own");
}

static bool load_word(const struct planned_call *call, uint32_t offset, uint32_t *word)
{
	const uint32_t first = offsetof(struct seccomp_data, args);

	if (offset > sizeof(call->data) - sizeof(*word) ||
	    (offset >= first && call->unknown_arguments >> (offset - first) / sizeof(__u64) & 1))
		return false;
	memcpy(word, (const char *)&call->data + offset, sizeof(*word));
	return true;
}

static bool calculate(uint16_t operation, uint32_t *value, uint32_t operand)
{
	switch (operation) {
	case BPF_ADD:
		*value += operand;
		return true;
	case BPF_SUB:
		*value -= operand;
		return true;
	case BPF_MUL:
		*value *= operand;
		return true;
	case BPF_DIV:
		*value /= operand ?: 1;
		return operand;
	case BPF_AND:
		*value &= operand;
		return true;
	case BPF_OR:
		*value |= operand;
		return true;
	case BPF_XOR:
		*value ^= operand;
		return true;
	case BPF_LSH:
		*value <<= operand % 32;
		return operand < 32;
	case BPF_RSH:
		*value >>= operand % 32;
		return operand < 32;
	case BPF_NEG:
		*value = -*value;
		return true;
	default:
		return false;
	}
}

static uint32_t jump_distance(const struct sock_filter *step, uint32_t value, uint32_t operand)
{
	const uint16_t test = BPF_OP(step->code);
	const bool holds = test == BPF_JEQ   ? value == operand
			   : test == BPF_JGT ? value > operand
			   : test == BPF_JGE ? value >= operand
					     : (value & operand) != 0;

	return test == BPF_JA ? step->k : holds ? step->jt : step->jf;
}

static bool lets_through(uint32_t verdict)
{
	const uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;

	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

static bool filter_allows(const GArray *filter, const struct planned_call *call)
{
	uint32_t a = 0, x = 0, memory[BPF_MEMWORDS] = { 0 };

	for (uint64_t at = 0; at < filter->len; at++) {
		const struct sock_filter *step = &g_array_index(filter, struct sock_filter, at);
		const uint32_t operand = BPF_SRC(step->code) == BPF_X ? x : step->k;
		uint32_t *loaded = BPF_CLASS(step->code) == BPF_LD ? &a : &x;
		uint32_t *cell = &memory[step->k % BPF_MEMWORDS];

		switch (BPF_CLASS(step->code)) {
		case BPF_LD:
		case BPF_LDX:
			if (BPF_MODE(step->code) == BPF_IMM)
				*loaded = step->k;
			else if (BPF_MODE(step->code) == BPF_MEM)
				*loaded = *cell;
			else if (BPF_MODE(step->code) == BPF_LEN)
				*loaded = sizeof(call->data);
			else if (!load_word(call, step->k, loaded))
				return false;
			break;
		case BPF_ST:
			*cell = a;
			break;
		case BPF_STX:
			*cell = x;
			break;
		case BPF_ALU:
			if (!calculate(BPF_OP(step->code), &a, operand))
				return false;
			break;
		case BPF_JMP:
			at += jump_distance(step, a, operand);
			break;
		case BPF_RET:
			return lets_through(BPF_RVAL(step->code) == BPF_A ? a : step->k);
		default:
			if (BPF_MISCOP(step->code) == BPF_TAX)
				x = a;
			else
				a = x;
		}
	}
	return false;
}

bool seccomp_filters_allow(const GPtrArray *filters, const struct planned_call *call)
{
	for (guint i = 0; i < filters->len; i++)
		if (!filter_allows(filters->pdata[i], call))
			return false;
	return true;
}

bool seccomp_allows_restart(pid_t tid, uint64_t pc)
{
	g_autoptr(GPtrArray) filters = NULL;
	const struct planned_call call = {
		.data = { SYS_restart_syscall, (__u32)NATIVE_AUDIT_ARCH, pc, { 0 } },
		.unknown_arguments = UINT8_MAX,
	};

	return !failed(seccomp_filters_read(tid, &filters)) &&
	       seccomp_filters_allow(filters, &call);
}
