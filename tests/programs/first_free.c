/* Maps nothing itself. Its threads start with a call that makes the allocator set them up. */
#include <pthread.h>
#include <stdlib.h>

#define THREADS 4

static pthread_barrier_t all_there;

static void *release(void *block)
{
	free(block);
	pthread_barrier_wait(&all_there);
	return NULL;
}

int main(void)
{
	pthread_t threads[THREADS];

	pthread_barrier_init(&all_there, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, release, malloc(100));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
