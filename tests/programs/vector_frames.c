/* Allocates under frames whose size depends on the length of SVE's vectors. arm64 only. */
#ifdef __ARM_FEATURE_SVE
#include <arm_sve.h>
#include <stdlib.h>

#define NOT_INLINED __attribute__((noinline))

static void *volatile escaped;

NOT_INLINED static void allocate(size_t size, void *vector)
{
	escaped = vector;
	escaped = malloc(size);
}

/* A function that takes vectors must also save many of them. */
NOT_INLINED static svint32_t with_saved_vectors(svint32_t vector)
{
	svint32_t copy = vector;

	allocate(1001, &copy);
	return svadd_x(svptrue_b32(), vector, copy);
}

NOT_INLINED static int with_local_vector(int count)
{
	svint32_t vector = svdup_s32(count);

	allocate(1002, &vector);
	return svaddv(svptrue_b32(), with_saved_vectors(vector)) == 0;
}

int main(int argc, __attribute__((unused)) char **argv)
{
	return with_local_vector(argc) + with_local_vector(argc + 1);
}
#endif
