/* One look at a thread, whether it came from BPF, ptrace, /proc or a core file. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "bpf/registers.h"

#ifdef __x86_64__
#define NATIVE_MACHINE EM_X86_64
#else
#define NATIVE_MACHINE EM_AARCH64
#endif

/* The general registers, the thread pointer, and the vector registers where they can be had. */
#define MAX_REGISTER_WORDS (GENERAL_WORDS + VECTOR_WORDS + 1)

struct thread_sample {
	pid_t tid;
	char name[16];
	uint64_t sp;		  /* 0 if unknown, or if the thread is running */
	uint64_t pc;		  /* likewise */
	uint64_t thread_pointer;  /* or 0 */
	bool has_registers;	  /* all the general ones; else unreferenced blocks are unsure */
	bool may_be_in_allocator; /* it is in user code, or in a system call that allocators make */
	uint32_t word_count;
	uint64_t words[MAX_REGISTER_WORDS]; /* the general ones first, in their order */
};

size_t general_register_bytes(uint16_t machine);
/* Adds a register set, as ptrace and core files number and lay them out. Ignores unknown sets. */
void thread_registers_add(struct thread_registers *registers, uint16_t machine, uint32_t set,
			  const void *bytes, size_t size);
/* Reads a thread's sets through get(), which is PTRACE_GETREGSET. False unless it is stopped. */
bool thread_registers_read(struct thread_registers *registers,
			   bool (*get)(uint32_t set, struct iovec *vector, void *context),
			   void *context);
void thread_sample_set_registers(struct thread_sample *sample, uint16_t machine,
				 const struct thread_registers *registers);

/* Whether allocators make this system call, to get or return memory or for their locks. */
bool is_call_of_allocator(uint16_t machine, uint64_t call, uint64_t second_argument);

#define CALL_ARGUMENTS 6

struct blocked_thread {
	int64_t call; /* negative if the thread waits outside any system call */
	uint64_t arguments[CALL_ARGUMENTS];
	uint64_t sp, pc;
};

/* Fails if the thread is running, or may not be looked at. Success means that it is off its CPU. */
bool thread_is_blocked(pid_t tid, struct blocked_thread *blocked);
