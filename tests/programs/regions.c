/* Marked regions with known counts, in C89 and C++. With an argument it first awaits a line. */
#include <heaptap.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* In regions_library.c. */
void library_work(void);

static pthread_barrier_t barrier;

static void *other_thread(void *unused)
{
	pthread_barrier_wait(&barrier);
	free(malloc(1 << 20));
	heaptap_region_begin("other thread");
	free(malloc(7));
	heaptap_region_end();
	pthread_barrier_wait(&barrier);
	return unused;
}

/* Keeps 100 bytes, on top of which the inner region takes 1000 or 2000 or 3000 for a moment. */
static void nested(size_t pass)
{
	void *kept;

	heaptap_region_begin("outer");
	kept = malloc(100);
	heaptap_region_begin("inner");
	free(malloc(1000 * pass));
	heaptap_region_end();
	free(malloc(10));
	heaptap_region_end();
	free(kept);
}

int main(int count, char **words)
{
	pthread_t thread;
	size_t pass;
	char line;

	(void)words;
	if (count > 1 && (write(STDOUT_FILENO, "\n", 1) != 1 || read(STDIN_FILENO, &line, 1) != 1))
		return 1;
	heaptap_region_end();
	for (pass = 1; pass <= 3; pass++)
		nested(pass);
	library_work();

	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&thread, NULL, other_thread, NULL);
	heaptap_region_begin("idle");
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	heaptap_region_end();
	pthread_join(thread, NULL);

	heaptap_region_begin("never ended");
	return 0;
}
