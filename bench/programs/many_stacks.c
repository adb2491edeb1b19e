/*
 * many_stacks COUNT [wait]: allocates from COUNT distinct stacks, 12 to 28 frames deep, of 256
 * functions. With "wait" it starts at a line of input, prints one when done, and stays until EOF.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define FUNCTIONS 256

typedef void *step(uint64_t path, unsigned steps);
static step *const functions[FUNCTIONS];

/* Each step spends two bits of the path, and what it has spent picks among the functions. */
#define DEFINE(n)                                                                             \
	static __attribute__((noinline)) void *step_##n(uint64_t path, unsigned steps)        \
	{                                                                                     \
		const unsigned next = (0x##n * 37 + 1 + (path >> 2 * steps) % 4) % FUNCTIONS; \
		void *volatile block =                                                        \
			steps ? functions[next](path, steps - 1) : malloc(16 + path % 1000);  \
		return block;                                                                 \
	}
#define NAME(n) step_##n,
/* clang-format off */
#define SIXTEEN(each, n) \
	each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7) \
	each(n##8) each(n##9) each(n##a) each(n##b) each(n##c) each(n##d) each(n##e) each(n##f)
#define ALL(each) \
	SIXTEEN(each, 0) SIXTEEN(each, 1) SIXTEEN(each, 2) SIXTEEN(each, 3) \
	SIXTEEN(each, 4) SIXTEEN(each, 5) SIXTEEN(each, 6) SIXTEEN(each, 7) \
	SIXTEEN(each, 8) SIXTEEN(each, 9) SIXTEEN(each, a) SIXTEEN(each, b) \
	SIXTEEN(each, c) SIXTEEN(each, d) SIXTEEN(each, e) SIXTEEN(each, f)

ALL(DEFINE)
static step *const functions[FUNCTIONS] = { ALL(NAME) };
/* clang-format on */

int main(int argc, char **argv)
{
	const uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;

	if (argc > 2 && getchar() == EOF)
		return 1;
	for (uint64_t i = 0; i < count; i++) {
		/* The last step picks no function, so the path starts two bits up. */
		void *block = functions[0](i << 2 | i % 4, 12 + i / 64 % 17);

		if (i % 3)
			free(block);
	}
	if (argc > 2 && puts("done") != EOF && !fflush(stdout))
		getchar();
	return 0;
}
