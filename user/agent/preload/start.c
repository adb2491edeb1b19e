/* Starts the library after an exec or a fork, and joins the trace. */
#include <unistd.h>

#include "agent/preload/client.h"
#include "agent/preload/environment.h"
#include "agent/preload/exit.h"
#include "agent/preload/launch.h"
#include "agent/preload/python.h"
#include "agent/preload/redirect.h"
#include "agent/preload/sampler.h"
#include "agent/preload/sanitizer.h"
#include "agent/preload/symbols.h"
#include "agent/preload/writer.h"

int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *dso);

struct real_functions real;
struct library library;
struct image_data image;
__thread struct thread thread __attribute__((tls_model("initial-exec")));

static void *map_shared(int fd, size_t size)
{
	const long address = SYSCALL(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);

	if (address < 0)
		return NULL;
	SYSCALL(madvise, address, size, MADV_DONTDUMP);
	return (void *)address;
}

static struct channel *map_channel(int fd)
{
	struct channel *start = map_shared(fd, LARGEST_PAGE);

	if (!start)
		return NULL;

	const long whole = SYSCALL(mremap, start, LARGEST_PAGE, start->bytes, MREMAP_MAYMOVE);

	if (whole >= 0)
		return (struct channel *)whole;
	start->is_too_large = true;
	SYSCALL(munmap, start, LARGEST_PAGE);
	return NULL;
}

static bool open_channel(enum request_kind kind)
{
	const struct client_request request = {
		.kind = kind,
		.obstacle = symbol_before("malloc") ? OBSTACLE_OWN_MALLOC : OBSTACLE_NONE,
		.parent_image = library.settings.image,
	};
	struct connection_reply answer;

	image.pid = SYSCALL(getpid);
	if (!client_ask(&request, 2, &answer))
		return false;
	SYSCALL(close, answer.socket);
	library.session =
		library.session ?: map_shared(answer.descriptors[0], sizeof(struct trace_session));
	image.channel = map_channel(answer.descriptors[1]);
	SYSCALL(close, answer.descriptors[0]);
	SYSCALL(close, answer.descriptors[1]);
	if (!library.session || !image.channel)
		return false;
	SYSCALL(madvise, image.channel, image.channel->bytes, MADV_DONTFORK);
	library.settings = image.channel->settings;
	sampler_start();
	python_start();
	return true;
}

static bool join_after_fork(void)
{
	library.is_forked = true;
	thread.has_no_writer = false;
	if (!heaptap_is_alive())
		return false;
	if (!library.has_no_clock && open_channel(REQUEST_FORKED))
		return library.settings.is_counted;
	client_count_missed();
	library.session = NULL;
	return false;
}

static bool has_ticket;

static void start(void)
{
	image_join();
}

/*
 * The loader calls this resolver once or twice as it relocates the library, so no constructor sees
 * heaptap's variables. A constructor would be too late: before glibc 2.34, libpthread's runs first.
 */
__attribute__((used)) static __typeof__(&start) take_ticket(void)
{
	char **word = _dl_argv;

	while (*word)
		word++;
	has_ticket = has_ticket || environment_take_ticket(word + 1, &library.ticket);
	return start;
}

static void resolved_start(void) __attribute__((ifunc("take_ticket")));
__attribute__((used, section(".init_array"))) static void (*constructor)(void) = resolved_start;

static bool join_after_exec(void)
{
	library.is_started = true;
	library.main_thread = __builtin_thread_pointer();
	real = (struct real_functions){
		.malloc = symbol_next("malloc"),
		.calloc = symbol_next("calloc"),
		.realloc = symbol_next("realloc"),
		.reallocarray = symbol_next("reallocarray"),
		.free = symbol_next("free"),
		.posix_memalign = symbol_next("posix_memalign"),
		.aligned_alloc = symbol_next("aligned_alloc"),
		.memalign = symbol_next("memalign"),
		.valloc = symbol_next("valloc"),
		.pvalloc = symbol_next("pvalloc"),
	};
	/*
	 * The library's path is no longer valid. Debuggers and sanitizers expect no file behind a
	 * name like the vDSO's, and ASan allows such a library to come first.
	 */
	own_link_map()->l_name = "linux-heaptap.so";
	if (!has_ticket || SYSCALL(madvise, &image, sizeof(image), MADV_WIPEONFORK) ||
	    !open_channel(REQUEST_EXECED)) {
		library.session = NULL;
		return false;
	}
	LIBC(__register_atfork)(NULL, NULL, start, NULL);
	exit_hooks_start();
	spawn_start();
	sanitizer_start();
	redirect_entry_points(image.channel->redirects, image.channel->redirect_count);
	return library.settings.is_counted;
}

bool image_join(void)
{
	enum image_state state = LOAD(image.state, acquire);

	if (state != IMAGE_NEW ||
	    !atomic_compare_exchange_strong(&image.state, &state, IMAGE_JOINING))
		return state == IMAGE_COUNTED;

	const bool is_counted = library.is_started ? join_after_fork() : join_after_exec();

	image.state = is_counted ? IMAGE_COUNTED : IMAGE_UNCOUNTED;
	return is_counted;
}
