// Sites with figures that are known, and the same on every run.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <pthread.h>
#include <string>
#include <vector>

#define SITE __attribute__((noinline))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

namespace shop
{

SITE void holds_the_peak()
{
	std::vector<char> buffer(30000000);

	KEEP(buffer.data());
}

SITE void churns(int count)
{
	for (int i = 0; i < count; i++) {
		char *block = new char[480];

		KEEP(block);
		delete[] block;
	}
}

SITE void keeps(int count)
{
	for (int i = 0; i < count; i++)
		KEEP(malloc(1000));
}

SITE void fills_containers()
{
	std::map<int, std::string> names;

	for (int i = 0; i < 2000; i++)
		names[i * 7 % 1000].append(i % 90, 'x');
}

SITE void *works(void *)
{
	pthread_setname_np(pthread_self(), "copier");
	for (int i = 0; i < 100; i++)
		free(strdup("twelve bytes"));
	return nullptr;
}

} // namespace shop

// With an argument, it first prints a line and waits for one, does so again at its end, and churns
// that many times.
int main(int argc, char **argv)
{
	const auto pause = [&] { argc > 1 && puts("paused") && !fflush(stdout) && getchar(); };
	pthread_t thread;

	pause();
	shop::keeps(4000);
	shop::holds_the_peak();
	shop::keeps(1000);
	shop::churns(argc > 1 ? atoi(argv[1]) : 50000);
	shop::fills_containers();
	pthread_create(&thread, nullptr, shop::works, nullptr);
	pthread_join(thread, nullptr);
	pause();
	return 0;
}
