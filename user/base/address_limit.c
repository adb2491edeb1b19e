#include "base/address_limit.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/units.h"

/* Shares of the address space that is free at the start. */
#define RESERVE_SHARE 4
#define THREAD_STACK_SHARE 64
#define MIN_THREAD_STACK_BYTES MIB
#define MAX_THREAD_STACK_BYTES (8 * MIB)

static struct rlimit all_limit, data_limit;
static uint64_t reserve_bytes;
static void (*leave_after_failure)(void);

static uint64_t room_under(const struct rlimit *limit, uint64_t used_pages)
{
	return limit->rlim_cur == RLIM_INFINITY
		       ? NO_ADDRESS_LIMIT
		       : limit->rlim_cur - MIN(limit->rlim_cur, used_pages * getpagesize());
}

/* The fields of /proc/self/statm. */
struct own_pages {
	uint64_t all, resident, of_files, data;
};

static struct own_pages count_own_pages(void)
{
	AUTO_CLOSE int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	uint64_t fields[6] = { 0 };
	char text[256] = "";
	char *rest = read(fd, text, sizeof(text) - 1) > 0 ? text : NULL;

	for (size_t i = 0; rest && i < G_N_ELEMENTS(fields); i++)
		fields[i] = g_ascii_strtoull(rest, &rest, 10);
	return (struct own_pages){ fields[0], fields[1], fields[2], fields[5] };
}

uint64_t own_anonymous_bytes(void)
{
	const struct own_pages pages = count_own_pages();

	return (pages.resident - pages.of_files) * getpagesize();
}

static uint64_t measure_room(void)
{
	const struct own_pages pages = count_own_pages();

	return MIN(room_under(&all_limit, pages.all), room_under(&data_limit, pages.data));
}

uint64_t address_limit_room(void)
{
	return reserve_bytes ? measure_room() : NO_ADDRESS_LIMIT;
}

bool address_limit_is_near(uint64_t more_bytes)
{
	return address_limit_room() < reserve_bytes + more_bytes;
}

void address_limit_fail(void)
{
	static const char text[] = "heaptap: out of memory\nheaptap: " ADDRESS_LIMIT_HINT "\n";
	G_GNUC_UNUSED const ssize_t written = write(STDERR_FILENO, text, sizeof(text) - 1);

	if (leave_after_failure)
		leave_after_failure();
	_exit(1);
}

void address_limit_on_failure(void (*leave)(void))
{
	leave_after_failure = leave;
}

void address_limit_check_abort(const siginfo_t *signal)
{
	if (signal->si_signo == SIGABRT && signal->si_pid == getpid() && errno == ENOMEM)
		address_limit_fail();
}

static void on_abort(G_GNUC_UNUSED int number, siginfo_t *signal, G_GNUC_UNUSED void *context)
{
	address_limit_check_abort(signal);
}

static void on_glib_error(const char *domain, GLogLevelFlags level, const char *message,
			  void *context)
{
	if (strstr(message, "failed to allocate"))
		address_limit_fail();
	g_log_default_handler(domain, level, message, context);
}

/* GLib prints to standard output, which is the command's, if it lacks memory to word an error. */
static void discard_glib_output(G_GNUC_UNUSED const char *text)
{
}

static void limit_thread_stacks(uint64_t room)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(
		&attributes,
		CLAMP(room / THREAD_STACK_SHARE, MIN_THREAD_STACK_BYTES, MAX_THREAD_STACK_BYTES));
	pthread_setattr_default_np(&attributes);
	pthread_attr_destroy(&attributes);
}

void address_limit_start(void)
{
	getrlimit(RLIMIT_AS, &all_limit);
	getrlimit(RLIMIT_DATA, &data_limit);
	if (all_limit.rlim_cur == RLIM_INFINITY && data_limit.rlim_cur == RLIM_INFINITY)
		return;

	const uint64_t room = measure_room();

	reserve_bytes = MAX(room / RESERVE_SHARE, 1);
	mallopt(M_ARENA_MAX, 1); /* each further arena would reserve 64 MiB */
	limit_thread_stacks(room);
	g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, on_glib_error, NULL);
	g_set_print_handler(discard_glib_output);
	sigaction(SIGABRT,
		  &(struct sigaction){ .sa_sigaction = on_abort,
				       .sa_flags = SA_SIGINFO | SA_RESETHAND },
		  NULL);
}
