// Each function allocates through a wrapper of a different kind, and keeps what it gets.
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define OWN_FRAME __attribute__((noipa))

static void *volatile kept;

extern "C" OWN_FRAME void *xmalloc(size_t size)
{
	return kept = malloc(size);
}

OWN_FRAME static void by_xmalloc()
{
	kept = xmalloc(900000);
}

OWN_FRAME static void by_new()
{
	kept = new char[800000];
}

OWN_FRAME static void by_strdup(const char *text)
{
	kept = strdup(text);
}

template <typename Value> struct Table {
	std::vector<Value> rows;

	OWN_FRAME void by_vector(const std::map<std::string, Value> &)
	{
		rows.reserve(600000 / sizeof(Value));
		kept = rows.data();
	}
};

int main()
{
	static char text[700000];

	by_xmalloc();
	by_new();
	by_strdup(static_cast<char *>(memset(text, 'x', sizeof(text) - 1)));
	(new Table<std::string>)->by_vector({});
}
