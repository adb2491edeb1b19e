// Holds objects through std::shared_ptr, most of them in one block with their counts.
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

struct Session {
	virtual ~Session() = default;
	std::string user = std::string(50, 'u');
};

template <typename A, typename B> struct alignas(32) Pair {
	A first;
	std::string name = std::string(50, 'n');
	B second;
};

std::vector<std::shared_ptr<const void>> g_objects;

int main()
{
	for (int i = 0; i < 100; i++) {
		g_objects.push_back(std::make_shared<Session>());
		g_objects.push_back(std::make_shared<const Session>());
		g_objects.push_back(std::shared_ptr<Session>(new Session));
		g_objects.push_back(std::make_shared<Pair<int, long>>());
	}
	puts("ready");
	fflush(stdout);
	return getchar();
}
