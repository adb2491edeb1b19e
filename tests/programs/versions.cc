/* One program in several versions: -DMOVED moves its lines, and -DWORSE changes what it does. */
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "heaptap.h"

#ifdef MOVED
#line 500
#endif
#ifdef WORSE
#define TOKENS 30
#else
#define TOKENS 20
#endif

static void *volatile sink;

namespace
{
/* Optimised, this is inlined, cloned for a constant size, or left by a tail call. */
void *grab(size_t size)
{
	return malloc(size);
}

void read_token()
{
	sink = grab(48);
	free(sink);
}

void parse()
{
	heaptap_region_begin("parse");
	for (int i = 0; i < TOKENS; i++)
		read_token();
	sink = grab(1000);
	heaptap_region_end();
}

template <typename Key> struct Index {
	std::map<Key, std::vector<std::string>> entries;

	void add(Key key)
	{
		entries[key].emplace_back(100, 'x');
	}
};

int descend(int depth)
{
	sink = grab(64);
	return depth ? descend(depth - 1) + 1 : 0;
}

#ifdef WORSE
__attribute__((noinline)) void keep_history()
{
	sink = calloc(1, 5000);
}
#else
__attribute__((noinline)) void warm_up()
{
	sink = calloc(1, 700);
}
#endif
} // namespace

int main()
{
	Index<int> index;

	sink = malloc(10);
	for (int i = 0; i < 10; i++) {
		parse();
		index.add(i % 3);
	}
	descend(6);
#ifdef WORSE
	keep_history();
#else
	warm_up();
#endif
	return 0;
}
