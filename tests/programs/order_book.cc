// A heap whose classes, holders and lost blocks are known. Arguments: ORDERS ORPHANS.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <pthread.h>
#include <semaphore.h>
#include <string>
#include <typeinfo>
#include <unistd.h>
#include <vector>

static char *secret_text(size_t size)
{
	char *text = static_cast<char *>(calloc(size, 1));

	snprintf(text, size, "%s", getenv("SECRET") ?: "some words");
	return text;
}

namespace shop
{
struct Record {
	virtual ~Record() = default;
	char *note = secret_text(200);
};

struct Order : Record {
	struct {
		long number = 1;
		char *street = secret_text(40);
	} address;
};

struct Audited {
	virtual ~Audited() = default;
	long checks = 0;
};

struct Refund : Record, Audited {
};

template <typename T> struct Box : virtual Audited {
	T content = T();
};
} // namespace shop

namespace
{
struct Orphan {
	virtual ~Orphan() = default;
	char *payload = secret_text(100);
};
} // namespace

std::map<int, shop::Order *> g_orders;
std::vector<shop::Audited *> g_audited; // points into the middle of each Refund
shop::Box<int> *g_boxes[1000];
void *g_forgeries[3];
std::string g_banner(900, '-'); // its symbol has a tag of the ABI
struct {
	char *motto = secret_text(500);
	std::vector<char> stock = std::vector<char>(3000);
} g_shop;

// Data that is laid out as a vtable and a type_info are, with a name that is the program's data.
static char g_forged_name[64];
static const void *g_forged_type[2];
static const void *g_forged_vtable[3];

static void forge()
{
	const char *secret = getenv("SECRET") ?: "";

	snprintf(g_forged_name, sizeof(g_forged_name), "%zu%s", strlen(secret), secret);
	g_forged_type[1] = g_forged_name;
	g_forged_vtable[1] = g_forged_type;
#ifdef __GXX_RTTI
	memcpy(g_forged_type, static_cast<const void *>(&typeid(shop::Record)), sizeof(void *));
#endif
	g_forgeries[0] = new const void *(&g_forged_vtable[2]);
	g_forgeries[1] = new const void *("7Literal");
	g_forgeries[2] = new const void *(reinterpret_cast<const void *>(forge));
}

static void add_orders(int count)
{
	while (count--)
		g_orders.emplace(g_orders.size(), new shop::Order);
}

static __attribute__((noinline)) void lose_orphans(int count)
{
	for (Orphan *volatile orphan; count--; orphan = nullptr)
		orphan = new Orphan, (void)orphan;
}

static __attribute__((noinline)) void serve()
{
	void *volatile buffer = calloc(50000, 1);

	puts("ready");
	fflush(stdout);
	getchar();
	free(buffer);
}

static sem_t g_is_kept;

// Saves the registers of its caller, whose pointer then lies in this function's frame.
static __attribute__((noipa)) void wait_forever()
{
	__builtin_unwind_init();
	sem_post(&g_is_kept);
	while (pause())
		continue;
}

static void *keep_in_register(void *)
{
	pthread_setname_np(pthread_self(), "keeper");

	void *block = calloc(7000, 1);

	wait_forever();
	return block;
}

int main(int argc, char **argv)
{
	pthread_t keeper;

	if (argc != 3 || sem_init(&g_is_kept, 0, 0) ||
	    pthread_create(&keeper, nullptr, keep_in_register, nullptr))
		return 2;
	sem_wait(&g_is_kept);
	add_orders(atoi(argv[1]));
	for (int i = 0; i < 300; i++)
		g_audited.push_back(new shop::Refund);
	for (auto &box : g_boxes)
		box = new shop::Box<int>;
	forge();
	lose_orphans(atoi(argv[2]));
	serve();
}
