/*
 * Does all that an injection could upset, and aborts if it notices anything. It prints its pid, and
 * answers each line with a number once every kind of work has gone on. Arguments leave only the
 * named kinds of work.
 */
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

#define CHECK(condition)                                                                \
	do {                                                                            \
		if (!(condition)) {                                                     \
			fprintf(stderr, "line %d failed, errno %d\n", __LINE__, errno); \
			abort();                                                        \
		}                                                                       \
	} while (0)

static void churn(unsigned rounds)
{
	for (unsigned i = 0; i < rounds; i++) {
		const size_t size = 8 + i % 200;
		void *aligned;

		errno = EDOM;

		char *block = (char *)(i % 2 ? malloc(size) : calloc(1, size));

		CHECK(block && (i % 2 || !block[size - 1]));
		memset(block, (char)i, size);
		block = (char *)realloc(block, 2 * size);
		CHECK(block && block[size - 1] == (char)i);
		free(block);
		free(nullptr);
		CHECK(!posix_memalign(&aligned, 64, size) && (size_t)aligned % 64 == 0);
		free(aligned);
		operator delete(operator new(size));
	}
}

static void mask_alarm(int how)
{
	sigset_t alarm;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	pthread_sigmask(how, &alarm, nullptr);
}

static void busy()
{
	churn(1000);
}

static void threads()
{
	std::thread([] { churn(20); }).join();
	usleep(500);
}

/* The handler lingers, so that a pause often finds the allocator interrupted beneath it. */
static void signals()
{
	static char own_stack[64 * 1024];
	static const stack_t stack = { own_stack, 0, sizeof(own_stack) };
	struct sigaction action = {};
	const itimerval often = { { 0, 500 }, { 0, 500 } };

	action.sa_handler = [](int) { poll(nullptr, 0, 0), usleep(200); };
	action.sa_flags = SA_ONSTACK;
	sigaltstack(&stack, nullptr);
	sigaction(SIGALRM, &action, nullptr);
	setitimer(ITIMER_REAL, &often, nullptr);
	mask_alarm(SIG_UNBLOCK);
	for (int i = 0; i < 100000; i++)
		free(malloc(32));
}

static void coroutines()
{
	static ucontext_t outer, inner;
	static std::vector<char> stack(32 * 1024);

	getcontext(&inner);
	inner.uc_stack = { stack.data(), 0, stack.size() };
	inner.uc_link = &outer;
	makecontext(
		&inner,
		[] {
			void *block = malloc(100);

			swapcontext(&inner, &outer);
			free(block);
			churn(20);
		},
		0);
	swapcontext(&outer, &inner);
	churn(20);
	swapcontext(&outer, &inner);
	usleep(500);
}

static void exceptions()
{
	bool was_caught = false;

	std::set_new_handler([] { throw std::bad_alloc(); });
	try {
		operator delete(operator new((size_t)1 << 62));
	} catch (const std::bad_alloc &) {
		was_caught = true;
	}
	CHECK(was_caught);
	usleep(2000);
}

static void forks()
{
	const pid_t child = fork();
	int status;

	if (!child) {
		churn(50);
		_exit(7);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 7 << 8);
	usleep(20000);
}

static void epoll()
{
	static const int nothing = epoll_create1(0);
	epoll_event event;

	CHECK(epoll_wait(nothing, &event, 1, 20) == 0);
}

static void timeouts()
{
	static int pair[2] = { -1, -1 };
	const timespec soon = { 0, 5000000 };
	const timeval limit = { 0, 5000 };
	sigset_t none;
	char byte;

	sigemptyset(&none);
	CHECK(pair[0] >= 0 || !socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	CHECK(recv(pair[0], &byte, 1, 0) < 0 && errno == EAGAIN);
	CHECK(sigtimedwait(&none, nullptr, &soon) < 0 && errno == EAGAIN);
	CHECK(!nanosleep(&soon, nullptr));
	CHECK(!poll(nullptr, 0, 5));
}

/* These calls last for the whole test, beside one that lets the work go on. */
static void sleeps()
{
	static std::thread waiters[] = {
		std::thread([] {
			epoll_event event;

			CHECK(!epoll_wait(epoll_create1(0), &event, 1, -1));
		}),
		std::thread([] { CHECK(!sleep(10000)); }),
	};

	CHECK(!usleep(10000));
}

static struct work {
	const char *name;
	void (*step)();
	std::atomic<unsigned long> steps;
} works[] = {
	{ "busy", busy, {} },
	{ "busy", busy, {} },
	{ "threads", threads, {} },
	{ "signals", signals, {} },
	{ "coroutines", coroutines, {} },
	{ "exceptions", exceptions, {} },
	{ "forks", forks, {} },
	{ "epoll", epoll, {} },
	{ "timeouts", timeouts, {} },
	{ "sleeps", sleeps, {} },
};

int main(int count, char **arguments)
{
	std::vector<work *> chosen;
	char line[64];

	mask_alarm(SIG_BLOCK);
	for (work &each : works) {
		bool is_chosen = count == 1;

		for (int i = 1; i < count; i++)
			is_chosen |= !strcmp(arguments[i], each.name);
		if (!is_chosen)
			continue;
		chosen.push_back(&each);
		std::thread([&each] {
			for (;; each.steps++)
				each.step();
		}).detach();
	}
	do {
		for (work *each : chosen)
			for (const unsigned long before = each->steps; each->steps == before;)
				CHECK(!usleep(1000));
		churn(10);
		printf("%d\n", getpid());
		fflush(stdout);
	} while (fgets(line, sizeof(line), stdin));
	_exit(0);
}
