/*
 * Runs on an emulated arm64 processor with no kernel, so that it can choose any address size. Signs
 * and strips addresses at each, and exits through semihosting with the size that failed, or 0.
 */
#include "unwind/machine.h"

#ifdef __aarch64__
#define ENABLE_KEY_A (UINT64_C(1) << 31)    /* in SCTLR_EL1 */
#define IGNORE_TOP_BYTE (UINT64_C(1) << 37) /* in TCR_EL1, as are the next two */
#define BUT_NOT_IN_CODE (UINT64_C(1) << 51)
#define PAGES_OF_64_KIB (UINT64_C(1) << 14)

__asm__(".global _start; _start: mov x0, #0x41000000; mov sp, x0; b start");

static uint64_t sign(uint64_t pointer)
{
	__asm__ volatile("paciza %0" : "+r"(pointer));
	return pointer;
}

/* The compiler does not know that the answer changes with TCR_EL1. */
static __attribute__((noipa)) uint64_t strip(uint64_t pointer)
{
	return plain_code_address(pointer);
}

static bool works_with(unsigned bits)
{
	const uint64_t address = (UINT64_C(1) << bits) - 0x1234;

	__asm__ volatile("msr tcr_el1, %0; isb" ::"r"((64 - bits) | PAGES_OF_64_KIB |
						      IGNORE_TOP_BYTE | BUT_NOT_IN_CODE));
	/* From a phone, by way of AOSP's snapshot pauth_pc_arm64. */
	if (bits == 39 && strip(0xbbdc39088273) != 0x5c39088273)
		return false;
	return sign(address) != address && strip(sign(address)) == address &&
	       strip(address) == address;
}

static void leave(uint64_t status)
{
	const uint64_t block[] = { 0x20026, status }; /* ADP_Stopped_ApplicationExit */

	__asm__ volatile("mov x1, %0; mov x0, #0x18; hlt #0xf000" ::"r"(block)
			 : "x0", "x1", "memory");
}

void start(void);
void start(void)
{
	static const uint8_t sizes[] = { 36, 39, 42, 47, 48, 52 };

	__asm__ volatile("msr sctlr_el1, %0; isb" ::"r"(ENABLE_KEY_A));
	for (size_t i = 0; i < sizeof(sizes); i++)
		if (!works_with(sizes[i]))
			leave(sizes[i]);
	leave(0);
}
#endif
