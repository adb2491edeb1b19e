/*
 * orders map|list MIB
 *
 * Fills about that much heap, with a hash map of objects or with one list, and loses a few blocks.
 * Prints how many, and then for each line of input the seconds that LeakSanitizer's check takes.
 */
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" __attribute__((weak)) int __lsan_do_recoverable_leak_check();

struct Order {
	virtual ~Order() = default;
	std::string customer;
	std::vector<char> items;
	const Order *related[2] = {};
};

struct Orphan {
	virtual ~Orphan() = default;
	char *volatile note = new char[100]();
};

struct Link {
	Link *next;
	long value;
};

std::unordered_map<uint64_t, Order *> g_orders;
Link *g_list;
Orphan *volatile g_latest;

static void fill_map(size_t count)
{
	std::mt19937_64 random(1);
	std::vector<const Order *> earlier;

	earlier.reserve(count);
	for (size_t i = 0; i < count; i++) {
		Order *order = new Order;

		order->customer.assign(36, 'a' + i % 26);
		order->items.assign(16 + random() % 130, 1);
		earlier.push_back(order);
		order->related[0] = earlier[random() % earlier.size()];
		g_orders[random()] = order;
	}
}

int main(int argc, char **argv)
{
	const size_t mib = argc > 2 ? std::stoul(argv[2]) : 0, orphans = 5000;

	if (mib && argv[1] == std::string("list"))
		for (size_t i = 0; i < mib << 15; i++)
			g_list = new Link{ g_list, 1 };
	else
		fill_map(mib * 3700);
	for (size_t i = 0; i < orphans; i++)
		g_latest = new Orphan;
	printf("%zu\n", 2 * (orphans - 1));
	while (!fflush(stdout) && getchar() != EOF && __lsan_do_recoverable_leak_check) {
		const auto start = std::chrono::steady_clock::now();

		__lsan_do_recoverable_leak_check();
		printf("%f\n",
		       std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
			       .count());
	}
}
