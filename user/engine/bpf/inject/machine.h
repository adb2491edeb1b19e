/* All of an injection that depends on the processor. x86_64/ and arm64/ each implement it. */
#pragma once

#include <linux/audit.h>

#include "engine/bpf/inject/patches.h"
#include "engine/bpf/inject/pause.h"
#include "isa/disassembler.h"

#ifdef __x86_64__
#define NATIVE_AUDIT_ARCH AUDIT_ARCH_X86_64
#define SYSCALL_INSTRUCTION "\x0f\x05"
#define PROBES_BREAK_JUMPS true /* a probe replaces and restores one byte of an instruction */
#define PC_OF(registers) ((registers).rip)
#define SP_OF(registers) ((registers).rsp)
#define RESULT_OF(registers) ((registers).rax)
#define CALL_OF(registers) ((registers).orig_rax)
#else
#define NATIVE_AUDIT_ARCH AUDIT_ARCH_AARCH64
#define SYSCALL_INSTRUCTION "\x01\x00\x00\xd4"
#define PROBES_BREAK_JUMPS false
#define PC_OF(registers) ((registers).pc)
#define SP_OF(registers) ((registers).sp)
#define RESULT_OF(registers) ((registers).regs[0])
#define CALL_OF(registers) ((registers).regs[8])
#endif
#define SYSCALL_BYTES (sizeof(SYSCALL_INSTRUCTION) - 1)

/* In code.c: */

/* Chooses where the jump goes, and fills in the rest of the patch but its original bytes. */
bool machine_plan_patch(struct disassembler *disassembler, struct patch *patch, uint64_t end);
/* Fails if the file's code leads to where a patch allows no arrival. The patches are in order. */
struct error *machine_check_arrivals(struct object *object, const GArray *patches);
/* Fills the code of a stub that lies at the address. False if it cannot work there. */
bool machine_emit_stub(struct disassembler *disassembler, const struct patch *patch, uint64_t bias,
		       struct gate_stub *stub, uint64_t address);
/* Writes JUMP_BYTES. False if the target is out of reach. */
bool machine_emit_jump(uint8_t *bytes, uint64_t address, uint64_t target);
/* Where the JUMP_BYTES at the address lead, or 0 if they are no jump. */
uint64_t machine_jump_target(const uint8_t *bytes, uint64_t address);

/* In thread.c: */

void machine_before_stop(struct paused_thread *thread);
/* Makes a call that the stop has interrupted go on as if there had been no stop. */
void machine_after_stop(struct paused_thread *thread);
/* Fails if the thread could not run the gate. */
struct error *machine_check_thread(const struct pause *pause, const struct paused_thread *thread);
bool machine_is_in_call(const struct paused_thread *thread);
/* Whether the thread can run a loader at that address, and come back unchanged. */
bool machine_can_borrow(const struct paused_thread *thread, uint64_t loader);
/*
 * Completes a copy of the loader with the way back for this thread. Returns the registers that
 * start the loader at the address.
 */
struct user_regs_struct machine_prepare_loader(const struct paused_thread *thread, uint64_t address,
					       uint8_t *code, size_t code_bytes,
					       struct gate_loader_arguments *arguments);

/* Whether the words are those of a signal frame, from the saved sp on. The saved pc follows it. */
#define SIGNAL_FRAME_WORDS 5
bool machine_is_signal_frame(const uint64_t words[SIGNAL_FRAME_WORDS]);
