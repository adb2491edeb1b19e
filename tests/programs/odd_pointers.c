/*
 * odd_pointers FORM COUNT: holds COUNT blocks, each with a child, through pointers in that form.
 * It loses 100 other blocks, prints a line and waits.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOST_BLOCKS 100
#define SLOT_BYTES 16
#define OTHERS 8
/* Far apart, so that a scan reads the two ends of a table at different times. */
#define TABLE_BYTES (8 << 20)

static const char *form;
static size_t count;
static char *volatile table;
static void *_Atomic others[OTHERS];
static int queue[2];

static void *new_family(void)
{
	void **parent = calloc(1, 40);

	*parent = calloc(1, 72);
	return parent;
}

static void store(char *slot, uint64_t address)
{
	const uint64_t word = !strcmp(form, "low-tag")	  ? address | 5
			      : !strcmp(form, "high-tag") ? address | UINT64_C(0xbeef) << 48
			      : !strcmp(form, "nan-box")  ? address | ~UINT64_C(0) << 47
			      : !strcmp(form, "shifted")  ? address << 16 | 0x1234
							  : address;

	if (strcmp(form, "in-pipe") != 0)
		memcpy(slot + (strcmp(form, "packed") ? 0 : 3), &word, sizeof(word));
	else if (write(queue[1], &word, sizeof(word)) < 0)
		abort();
}

static void *fill(void *unused)
{
	for (size_t i = 0; i < LOST_BLOCKS; i++) {
		static void *volatile lost;

		lost = calloc(1, 200);
		lost = NULL;
		(void)lost;
	}
	for (size_t i = 0; i < count; i++)
		store(table + i * SLOT_BYTES, (uintptr_t)new_family());
	return unused;
}

/* Leaves no copy in a register, so that the table has the only pointer for most of the time. */
__attribute__((noipa, zero_call_used_regs("all"))) static void swap(_Atomic uint64_t *a,
								    _Atomic uint64_t *b)
{
	*a = atomic_exchange(b, atomic_exchange(a, 0));
}

static void move_for_ever(void)
{
	for (;;) {
		for (size_t i = 0; i < count; i++)
			swap((void *)(table + i * SLOT_BYTES),
			     (void *)(table + TABLE_BYTES - (i + 1) * SLOT_BYTES));
		usleep(100);
	}
}

/* The only pointers are in a block that lives for a moment, and is wiped before it is freed. */
static void copy_for_ever(void)
{
	for (;;) {
		char *old = table;

		table = memcpy(malloc(count * SLOT_BYTES + random() % 20000), old,
			       count * SLOT_BYTES);
		explicit_bzero(old, count * SLOT_BYTES);
		/* Blocks of many sizes come and go, so that a free address is rarely in use later.
		 */
		for (int i = 0; i < 4; i++)
			free(atomic_exchange(&others[random() % OTHERS], malloc(random() % 20000)));
		free(old);
		usleep(100);
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (argc != 3 || pipe(queue))
		return 2;
	form = argv[1];
	count = atol(argv[2]);
	table = memset(malloc(TABLE_BYTES), 0, TABLE_BYTES);
	for (size_t at = 0; at < TABLE_BYTES; at += 4096)
		((volatile char *)table)[at] = 0;
	/* The stack and registers of a thread that has ended keep no block. */
	pthread_create(&thread, NULL, fill, NULL);
	pthread_join(thread, NULL);
	puts("ready");
	fflush(stdout);
	if (!strcmp(form, "moving"))
		move_for_ever();
	if (!strcmp(form, "copying"))
		copy_for_ever();
	return getchar() == EOF;
}
