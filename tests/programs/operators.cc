// operators throw: catches 50 failures of operator new, with a marked block between each.
// operators race PAIRS: 30 threads each make and delete that many marked blocks.
#include <cstdint>
#include <cstdio>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "marked.h"

static volatile size_t too_much = SIZE_MAX / 4;
static void *volatile kept;

static void fail_and_recover()
{
	int caught = 0;

	for (int i = 0; i < 50; i++) {
		try {
			kept = i % 2 ? operator new(too_much) : operator new[](too_much);
		} catch (const std::bad_alloc &) {
			caught++;
		}
		kept = new char[MARKED_BYTES];
	}
	printf("caught %d\n", caught);
}

static void race(long pairs)
{
	std::vector<std::thread> threads;

	for (int i = 0; i < 30; i++)
		threads.emplace_back([pairs] {
			for (long pair = 0; pair < pairs; pair++) {
				char *volatile block = new char[MARKED_BYTES];

				delete[] block;
			}
		});
	for (std::thread &thread : threads)
		thread.join();
}

int main(int argc, char **argv)
{
	if (argc > 2)
		race(atol(argv[2]));
	else
		fail_and_recover();
}
