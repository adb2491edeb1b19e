/*
 * Allocates from several threads under any allocator, and keeps its own books. It prints them as a
 * line of JSON when it starts, and after each request. A request is a line of stdin:
 *
 *   fill N   each thread allocates N blocks of many kinds, and frees about half of them
 *   lose N   one thread loses N blocks
 *   chain N  one thread adds N small blocks to a linked list
 *   end      half of the threads end; their blocks stay held
 *   churn    the threads replace blocks and move pointers about, until the next request
 *   rest     nothing more
 */
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THREADS 4
#define MAX_SLOTS (1 << 18)
/* The C library keeps stacks this small for reuse, so the end of a thread frees none of its blocks.
 */
#define STACK_BYTES (256 * 1024)
#define WIPED_STACK_BYTES (64 * 1024)

struct worker {
	pthread_t thread;
	sem_t start;
	uint64_t random;
	void (*job)(struct worker *worker); /* NULL ends the thread */
};

struct total {
	size_t blocks;
	size_t bytes;
};

extern int mallctl(const char *, void *, size_t *, void *, size_t) __attribute__((weak));
extern int MallocExtension_GetNumericProperty(const char *, size_t *) __attribute__((weak));

static struct worker workers[THREADS];
static size_t worker_count = THREADS;
static sem_t done;
static size_t amount;
static atomic_bool is_churning;

static void *_Atomic slots[MAX_SLOTS];
static atomic_size_t slot_count;
static void *volatile chain_head;
static struct total chained, lost;

static size_t random_below(struct worker *worker, size_t limit)
{
	worker->random = worker->random * 6364136223846793005 + 1442695040888963407;
	return (worker->random >> 33) % limit;
}

static size_t random_size(struct worker *worker)
{
	const size_t kind = random_below(worker, 1000);

	return 1 + random_below(worker, kind < 800   ? 200
					: kind < 980 ? 4000
					: kind < 998 ? 70000
						     : 1500000);
}

/* Text fills the block, so that no pointer is left from its earlier use. */
static void *filled(void *block)
{
	if (!block)
		abort();
	return memset(block, 'x', malloc_usable_size(block));
}

static void *new_block(struct worker *worker)
{
	const size_t size = random_size(worker);
	void *block = NULL;

	switch (random_below(worker, 16)) {
	case 0:
		return filled(calloc(1, size));
	case 1:
		return filled(realloc(filled(malloc(random_size(worker))), size));
	case 2:
		if (posix_memalign(&block, (size_t)32 << random_below(worker, 9), size))
			abort();
		return filled(block);
	default:
		return filled(malloc(size));
	}
}

static void count(struct total *total, void *block)
{
	total->blocks += block != NULL;
	/* A scan counts whole words, and musl's usable size is the one requested. */
	total->bytes += block ? (malloc_usable_size(block) + 7) / 8 * 8 : 0;
}

static void warm_up(struct worker *worker __attribute__((unused)))
{
	free(filled(malloc(1)));
}

static void fill(struct worker *worker)
{
	const size_t first = atomic_fetch_add(&slot_count, amount);

	if (first + amount > MAX_SLOTS)
		abort();
	for (size_t i = 0; i < amount; i++)
		slots[first + i] = new_block(worker);
	for (size_t i = 0; i < amount; i++)
		if (random_below(worker, 2))
			free(atomic_exchange(&slots[first + i], NULL));
}

static void lose(struct worker *worker)
{
	for (size_t i = 0; i < amount; i++)
		count(&lost, new_block(worker));
	/* The allocator's last result, wherever a copy of it stays, is then no lost block. */
	warm_up(worker);
}

static void chain(struct worker *worker)
{
	for (size_t i = 0; i < amount; i++) {
		void **node = filled(malloc(16 + random_below(worker, 112)));

		*node = chain_head;
		chain_head = node;
		count(&chained, node);
	}
}

static void churn(struct worker *worker)
{
	while (is_churning && slot_count) {
		void *block = random_below(worker, 2) ? new_block(worker) : NULL;

		for (int move = 0; move < 4; move++)
			block = atomic_exchange(&slots[random_below(worker, slot_count)], block);
		free(block);
	}
}

/* Wipes the copies of pointers that earlier calls have left in the stack and the registers. */
#if __has_attribute(zero_call_used_regs)
__attribute__((zero_call_used_regs("all")))
#endif
__attribute__((noinline)) static void
wipe(void)
{
	volatile uint64_t words[WIPED_STACK_BYTES / sizeof(uint64_t)];

	for (size_t i = 0; i < sizeof(words) / sizeof(*words); i++)
		words[i] = 0;
}

static void *work(void *argument)
{
	struct worker *worker = argument;

	for (;;) {
		while (sem_wait(&worker->start))
			;
		if (!worker->job)
			return NULL;
		worker->job(worker);
		wipe();
		sem_post(&done);
	}
}

static void start_job(struct worker *worker, void (*job)(struct worker *))
{
	worker->job = job;
	sem_post(&worker->start);
}

static void wait_for(size_t threads)
{
	while (threads)
		threads -= sem_wait(&done) == 0;
}

static void run(size_t threads, void (*job)(struct worker *))
{
	for (size_t i = 0; i < threads; i++)
		start_job(&workers[i], job);
	if (job != churn)
		wait_for(threads);
}

static void end_threads(void)
{
	while (worker_count > THREADS / 2) {
		start_job(&workers[--worker_count], NULL);
		pthread_join(workers[worker_count].thread, NULL);
	}
}

static size_t jemalloc_figure(const char *name)
{
	size_t value = 0, size = sizeof(value);

	mallctl(name, &value, &size, NULL, 0);
	return value;
}

static size_t tcmalloc_figure(const char *name)
{
	size_t value = 0;

	MallocExtension_GetNumericProperty(name, &value);
	return value;
}

static void print_allocators_figures(void)
{
	if (mallctl) {
		uint64_t epoch = 1;

		mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch));
		printf(", \"heap_bytes\": %zu",
		       jemalloc_figure("arenas.page") *
			       (jemalloc_figure("stats.arenas.4096.pactive") +
				jemalloc_figure("stats.arenas.4096.pdirty") +
				jemalloc_figure("stats.arenas.4096.pmuzzy")));
	} else if (MallocExtension_GetNumericProperty) {
		printf(", \"heap_bytes\": %zu, \"used_bytes\": %zu",
		       tcmalloc_figure("generic.heap_size"),
		       tcmalloc_figure("generic.current_allocated_bytes"));
	}
}

__attribute__((noinline)) static void print_books(void)
{
	struct total held = chained;

	printf("{\"pid\": %d, \"lost_blocks\": %zu, \"lost_bytes\": %zu", getpid(), lost.blocks,
	       lost.bytes);
	if (!is_churning) {
		for (size_t i = 0; i < slot_count; i++)
			count(&held, slots[i]);
		printf(", \"held_blocks\": %zu, \"held_bytes\": %zu", held.blocks, held.bytes);
		print_allocators_figures();
	}
	puts("}");
}

static void serve(const char *request)
{
	if (atomic_exchange(&is_churning, false))
		wait_for(worker_count);
	if (sscanf(request, "fill %zu", &amount) == 1) {
		run(worker_count, fill);
	} else if (sscanf(request, "lose %zu", &amount) == 1) {
		run(1, lose);
	} else if (sscanf(request, "chain %zu", &amount) == 1) {
		run(1, chain);
	} else if (!strcmp(request, "end\n")) {
		end_threads();
	} else if (!strcmp(request, "churn\n")) {
		is_churning = true;
		run(worker_count, churn);
	} else if (strcmp(request, "rest\n") != 0) {
		abort();
	}
}

int main(void)
{
	static char input[BUFSIZ], output[BUFSIZ], request[64];
	pthread_attr_t attributes;

	setvbuf(stdin, input, _IOLBF, sizeof(input));
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	sem_init(&done, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	for (size_t i = 0; i < THREADS; i++) {
		workers[i].random = i;
		sem_init(&workers[i].start, 0, 0);
		if (pthread_create(&workers[i].thread, &attributes, work, &workers[i]))
			abort();
	}
	run(THREADS, warm_up);
	for (;;) {
		print_books();
		wipe();
		fflush(stdout);
		if (!fgets(request, sizeof(request), stdin))
			return 0;
		serve(request);
	}
}
