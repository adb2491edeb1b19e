#include "memory/threads/sample.h"

#include <linux/futex.h>
#include <stdlib.h>

#include "target/process.h"

enum {
	X86_SECOND_ARGUMENT = 13,
	X86_ORIG_RAX = 15,
	X86_PC = 16,
	X86_SP = 19,
	X86_FS_BASE = 21,
	X86_GENERAL_WORDS = 27,
	X86_XMM_OFFSET = 160,
	X86_XMM_BYTES = 256,
	ARM64_SECOND_ARGUMENT = 1,
	ARM64_CALL = 8,
	ARM64_SP = 31,
	ARM64_PC = 32,
	ARM64_FIRST_PRESERVED_VECTOR = 8,
	ARM64_LAST_PRESERVED_VECTOR = 15,
};

size_t general_register_bytes(uint16_t machine)
{
	return (machine == EM_X86_64 ? X86_GENERAL_WORDS : GENERAL_WORDS) * sizeof(uint64_t);
}

void thread_registers_add(struct thread_registers *registers, uint16_t machine, uint32_t set,
			  const void *bytes, size_t size)
{
	const bool is_x86 = machine == EM_X86_64;

	if (set == NT_PRSTATUS) {
		memcpy(registers->general, bytes, MIN(size, general_register_bytes(machine)));
		if (is_x86) {
			registers->thread_pointer = registers->general[X86_FS_BASE];
			registers->is_in_call = (int64_t)registers->general[X86_ORIG_RAX] >= 0;
		}
	} else if (set == NT_PRFPREG && is_x86 && size >= X86_XMM_OFFSET + X86_XMM_BYTES) {
		memcpy(registers->vectors, (const char *)bytes + X86_XMM_OFFSET, X86_XMM_BYTES);
	} else if (set == NT_PRFPREG && !is_x86) {
		memcpy(registers->vectors, bytes, MIN(size, sizeof(registers->vectors)));
	} else if (set == NT_ARM_TLS && !is_x86) {
		memcpy(&registers->thread_pointer, bytes, MIN(size, sizeof(uint64_t)));
	}
}

bool thread_registers_read(struct thread_registers *registers,
			   bool (*get)(uint32_t set, struct iovec *vector, void *context),
			   void *context)
{
	static const uint32_t sets[] = { NT_PRSTATUS, NT_PRFPREG,
#ifdef __aarch64__
					 NT_ARM_TLS
#endif
	};

	for (size_t i = 0; i < G_N_ELEMENTS(sets); i++) {
		uint64_t words[2 * VECTOR_WORDS];
		struct iovec vector = { words, sizeof(words) };

		if (get(sets[i], &vector, context))
			thread_registers_add(registers, NATIVE_MACHINE, sets[i], words,
					     vector.iov_len);
		else if (sets[i] == NT_PRSTATUS)
			return false;
	}
	return true;
}

/* Across a call, the other vector registers hold only leftovers, which would hide lost blocks. */
static bool survives_calls(uint16_t machine, size_t vector_word)
{
	return machine == EM_AARCH64 && vector_word % 2 == 0 &&
	       vector_word / 2 >= ARM64_FIRST_PRESERVED_VECTOR &&
	       vector_word / 2 <= ARM64_LAST_PRESERVED_VECTOR;
}

bool is_call_of_allocator(uint16_t machine, uint64_t call, uint64_t second_argument)
{
	/* A core may be of the other machine. futex, then sched_yield, brk and mmap with its kin.
	 */
	static const uint16_t x86_calls[] = { 202, 24, 12, 9, 10, 11, 25, 28 };
	static const uint16_t arm64_calls[] = { 98, 124, 214, 222, 226, 215, 216, 233 };
	const uint16_t *calls = machine == EM_X86_64 ? x86_calls : arm64_calls;

	/* Semaphores and condition variables, in which idle threads wait, use other commands. */
	if (call == calls[0])
		return (uint32_t)(second_argument & FUTEX_CMD_MASK) <= FUTEX_WAKE;
	for (size_t i = 1; i < G_N_ELEMENTS(x86_calls); i++)
		if (call == calls[i])
			return true;
	return false;
}

void thread_sample_set_registers(struct thread_sample *sample, uint16_t machine,
				 const struct thread_registers *registers)
{
	const bool is_x86 = machine == EM_X86_64;
	const __u64 *general = registers->general;

	sample->has_registers = true;
	sample->may_be_in_allocator =
		!registers->is_in_call ||
		is_call_of_allocator(machine, general[is_x86 ? X86_ORIG_RAX : ARM64_CALL],
				     general[is_x86 ? X86_SECOND_ARGUMENT : ARM64_SECOND_ARGUMENT]);
	sample->sp = general[is_x86 ? X86_SP : ARM64_SP];
	sample->pc = general[is_x86 ? X86_PC : ARM64_PC];
	sample->thread_pointer = registers->thread_pointer;
	memcpy(sample->words, registers->general, sizeof(registers->general));
	sample->word_count = GENERAL_WORDS;
	sample->words[sample->word_count++] = registers->thread_pointer;
	for (size_t i = 0; i < VECTOR_WORDS; i++)
		if (registers->vectors[i] && (!registers->is_in_call || survives_calls(machine, i)))
			sample->words[sample->word_count++] = registers->vectors[i];
}

bool thread_is_blocked(pid_t tid, struct blocked_thread *blocked)
{
	g_autofree char *text = NULL;
	char *rest;

	if (failed(process_read(tid, "syscall", &text, NULL)))
		return false;
	*blocked = (struct blocked_thread){ .call = strtoll(text, &rest, 10) };
	if (rest == text)
		return false;
	for (size_t i = 0; blocked->call >= 0 && i < CALL_ARGUMENTS; i++)
		blocked->arguments[i] = strtoull(rest, &rest, 16);
	blocked->sp = strtoull(rest, &rest, 16);
	blocked->pc = strtoull(rest, &rest, 16);
	return true;
}
