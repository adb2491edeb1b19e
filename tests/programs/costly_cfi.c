/* Allocates in functions whose CFI, on a larger scale, would exhaust the memory of its reader. */
#include <stdlib.h>

#ifdef __aarch64__
#define OUTERMOST ".cfi_undefined 30"
#else
#define OUTERMOST ".cfi_undefined 16"
#endif

#define FUNCTION(name, size, cfi)                                    \
	static __attribute__((noinline)) void name(void)             \
	{                                                            \
		__asm__ volatile(cfi "\n" OUTERMOST : : : "memory"); \
		__asm__ volatile("" : : "r"(malloc(size)));          \
	}

FUNCTION(modest, 1001, ".cfi_same_value 100")
FUNCTION(names_a_far_register, 1002, ".cfi_same_value 100000")
FUNCTION(remembers_without_end, 1003, ".rept 1000\n.cfi_remember_state\n.endr")

int main(void)
{
	modest();
	names_a_far_register();
	remembers_without_end();
	return 0;
}
