// Static, inlined and mangled functions, for debug data to describe.
#include <cstdlib>
#include <map>
#include <string>

namespace store
{
inline __attribute__((always_inline)) void *innermost(size_t size)
{
	return malloc(size + 1);
}

inline __attribute__((always_inline)) void *middle(size_t size)
{
	return static_cast<char *>(innermost(size * 2)) + 1;
}
} // namespace store

extern "C" {
static __attribute__((noinline)) void *hidden_function(size_t size, int always_three)
{
	return store::middle(size + always_three * VARIANT);
}
}

namespace
{
struct pool {
	__attribute__((always_inline)) void *take(size_t size)
	{
		const auto fresh = [size]() __attribute__((always_inline))
		{
			return calloc(size, 7);
		};

		return fresh();
	}
};
} // namespace

void *volatile pooled;

int main(int count, char **words)
{
	std::map<std::string, void *> blocks;

	for (int i = 0; i < count; i++)
		blocks[words[i]] = hidden_function(i, 3);
	pooled = pool().take(count);
	return blocks.empty();
}
