#include "engine/bpf/inject/load.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/each.h"
#include "engine/bpf/inject/gate_image.h"
#include "engine/bpf/inject/machine.h"
#include "engine/bpf/inject/seccomp_filter.h"

#define MAX_ERRNO 4095
/* Newer than the headers that we build with. */
#define GET_RSEQ_CONFIGURATION 0x420f
#define GET_SYSCALL_DISPATCH 0x4211

static const uint8_t *loader_code(void)
{
	return (const uint8_t *)gate_image() + gate_image()->loader;
}

static size_t loader_code_bytes(void)
{
	return gate_image()->loader_end - gate_image()->loader;
}

size_t loader_bytes(void)
{
	return loader_code_bytes() + sizeof(struct gate_loader_arguments);
}

bool loader_is_present(int memory, uint64_t address)
{
	g_autofree void *found = g_malloc(loader_code_bytes());

	return pread(memory, found, loader_code_bytes(), (off_t)address) > 0 &&
	       !memcmp(found, loader_code(), loader_code_bytes() - JUMP_BYTES);
}

/* The calls of the loader, in their order. */
static struct error *check_calls(const GPtrArray *filters, uint64_t loader,
				 const struct new_mapping *mapping)
{
	const uint64_t arguments = loader + loader_code_bytes();
	const uint8_t *after_call = loader_code();
	struct planned_call calls[] = {
		{ "memfd_create",
		  { .nr = SYS_memfd_create,
		    .args = { arguments + offsetof(struct gate_loader_arguments, name),
			      MFD_CLOEXEC } },
		  0x3c },
		{ "mmap of code",
		  { .nr = SYS_mmap,
		    .args = { mapping->address, mapping->total_bytes, PROT_READ | PROT_EXEC,
			      MAP_PRIVATE | MAP_FIXED_NOREPLACE } },
		  0x10 },
		{ "mmap",
		  { .nr = SYS_mmap,
		    .args = { mapping->address + mapping->code_bytes,
			      mapping->total_bytes - mapping->code_bytes, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS } },
		  0x10 },
		{ "close", { .nr = SYS_close }, 0x3f },
		{ "rt_sigprocmask",
		  { .nr = SYS_rt_sigprocmask,
		    .args = { SIG_SETMASK,
			      arguments + offsetof(struct gate_loader_arguments, signal_mask), 0,
			      sizeof(uint64_t) } },
		  0x30 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
		after_call = (const uint8_t *)memmem(
				     after_call, loader_code() + loader_code_bytes() - after_call,
				     SYSCALL_INSTRUCTION, SYSCALL_BYTES) +
			     SYSCALL_BYTES;
		calls[i].data.arch = NATIVE_AUDIT_ARCH;
		calls[i].data.instruction_pointer = loader + (after_call - loader_code());
		if (!seccomp_filters_allow(filters, &calls[i]))
			return error_new("its seccomp filter forbids %s", calls[i].name);
	}
	return NULL;
}

/* The kernel would not abort a restartable sequence that the thread had seemed to leave. */
static bool may_be_in_rseq(const struct pause *pause, const struct loader_room *room,
			   const struct paused_thread *thread)
{
	struct {
		uint64_t area, rest[2];
	} configuration;
	struct {
		uint64_t version, start, length;
	} sequence;
	uint64_t current;

	if (machine_is_in_call(thread))
		return false;
	if (ptrace(GET_RSEQ_CONFIGURATION, thread->tid, sizeof(configuration), &configuration) < 0)
		return room->may_use_rseq;
	if (!configuration.area)
		return false;
	if (pread(pause->memory, &current, sizeof(current),
		  (off_t)(configuration.area + sizeof(uint64_t))) != sizeof(current))
		return true;
	return current && (pread(pause->memory, &sequence, sizeof(sequence), (off_t)current) !=
				   sizeof(sequence) ||
			   PC_OF(thread->registers) - sequence.start < sequence.length);
}

static struct error *check_thread(const struct loan *loan, const GArray *new_mappings)
{
	g_autoptr(GPtrArray) filters = NULL;
	uint64_t dispatch[4] = { 0 };

	if (!ptrace(GET_SYSCALL_DISPATCH, loan->thread->tid, sizeof(dispatch), dispatch) &&
	    dispatch[0])
		return error_new("it intercepts its own system calls");
	TRY(seccomp_filters_read(loan->thread->tid, &filters));
	FOR_EACH(const struct new_mapping, mapping, new_mappings)
		TRY(check_calls(filters, loan->address, mapping));
	return NULL;
}

struct error *loader_choose(struct pause *pause, const struct loader_room *room,
			    const GArray *new_mappings, struct loan *loan)
{
	FOR_EACH(struct paused_thread, thread, pause->threads) {
		/* The kernel's own workers have no pc. */
		if (!paused_thread_is_interrupted(thread) || !PC_OF(thread->registers) ||
		    may_be_in_rseq(pause, room, thread))
			continue;
		FOR_EACH(const uint64_t, address, room->addresses) {
			*loan = (struct loan){ thread, *address };
			if (machine_can_borrow(thread, *address))
				return check_thread(loan, new_mappings);
		}
	}
	return error_errno(EAGAIN, "none of its threads can be borrowed");
}

/* Runs the loader to the end of its close(). Sets *cause to the errno of the first failed call. */
static bool step_through_calls(struct paused_thread *thread, int *cause)
{
	for (bool is_exit = false;; is_exit = !is_exit) {
		injection_step();
		if (!paused_thread_step(thread, PTRACE_SYSCALL))
			return false;

		const uint64_t negated = -RESULT_OF(thread->registers);

		if (is_exit && !*cause && negated <= MAX_ERRNO)
			*cause = (int)negated;
		if (is_exit && CALL_OF(thread->registers) == SYS_close)
			return true;
	}
}

/* After any one of these steps, the thread can go on without heaptap. */
struct error *loader_map(const struct pause *pause, const struct loan *loan,
			 const struct new_mapping *mapping)
{
	struct paused_thread *thread = loan->thread;
	const struct user_regs_struct saved = thread->registers;
	struct gate_loader_arguments arguments = { .address = mapping->address,
						   .total_bytes = mapping->total_bytes,
						   .code_bytes = mapping->code_bytes };
	const ssize_t size = (ssize_t)loader_bytes();
	const off_t address = (off_t)loan->address;
	g_autofree uint8_t *loader = g_malloc(size), *unused = g_malloc(size);
	const size_t mask_bytes = sizeof(arguments.signal_mask);
	int cause = 0;

	if (ptrace(PTRACE_GETSIGMASK, thread->tid, mask_bytes, &arguments.signal_mask))
		return error_errno(errno, "cannot read its signal mask");
	g_strlcpy(arguments.name, mapping->name, sizeof(arguments.name));
	memcpy(loader, loader_code(), loader_code_bytes());

	const struct user_regs_struct start = machine_prepare_loader(
		thread, loan->address, loader, loader_code_bytes(), &arguments);

	memcpy(loader + loader_code_bytes(), &arguments, sizeof(arguments));
	if (pread(pause->memory, unused, size, address) != size ||
	    pwrite(pause->memory, loader, size, address) != size)
		return error_errno(errno, "the kernel does not let heaptap write to its code");
	injection_step();
	if (!paused_thread_set_registers(thread, &start))
		return error_errno(errno, "cannot borrow a thread");
	injection_step();
	if (ptrace(PTRACE_SETSIGMASK, thread->tid, mask_bytes, &(uint64_t){ UINT64_MAX }) ||
	    !step_through_calls(thread, &cause) ||
	    ptrace(PTRACE_SETSIGMASK, thread->tid, mask_bytes, &arguments.signal_mask))
		return error_new("it was stopped or held up while the gate was being loaded");
	injection_step();
	if (!paused_thread_set_registers(thread, &saved))
		return error_errno(errno, "cannot give a thread back");
	injection_step();
	if (pwrite(pause->memory, unused, size, address) != size)
		return error_errno(errno, "cannot remove the loader");
	if (cause)
		return error_errno(cause == EEXIST ? EAGAIN : cause, "it cannot map the gate");
	return NULL;
}
