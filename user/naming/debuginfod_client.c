#include "naming/debuginfod_client.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "elf/dwarf/debuginfod_cache.h"

/* The child writes these lines of `debuginfod-find -v`, whichever client it uses. */
#define PROGRESS_LINE "Progress %ld / %ld"
#define FAILURE_LINE "Server query failed: "

#define POLL_MS 100
/* A client that ends by itself removes its partial file. It looks at the clock once a second. */
#define GRACE_NS (2 * NS_PER_S)
#define MAX_LINE_BYTES 4096

static int print_progress(G_GNUC_UNUSED void *client, long done, long total)
{
	dprintf(STDERR_FILENO, PROGRESS_LINE "\n", done, total);
	return 0;
}

/* Loaded only now, since libcurl and the libraries behind it would slow every start. */
static bool ask_through_library(const char *build_id)
{
	const bool is_static = !getauxval(AT_BASE);
	void *library = is_static ? NULL : dlopen("libdebuginfod.so.1", RTLD_NOW);

	if (!library)
		return false;

	void *(*begin)(void) = dlsym(library, "debuginfod_begin");
	void (*watch)(void *, typeof(print_progress)) = dlsym(library, "debuginfod_set_progressfn");
	int (*find)(void *, const char *, int, char **) =
		dlsym(library, "debuginfod_find_debuginfo");
	void *client = begin && watch && find ? begin() : NULL;

	if (!client)
		return false;
	watch(client, print_progress);

	const int result = find(client, build_id, 0, NULL);

	if (result < 0)
		dprintf(STDERR_FILENO, FAILURE_LINE "%s\n", strerror(-result));
	return true;
}

static G_GNUC_NORETURN void be_client(const struct download *download, int output)
{
	const uint64_t left_ns = download->deadline_ns - MIN(download->deadline_ns, clock_now_ns());

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	setenv("DEBUGINFOD_CACHE_PATH", debuginfod_cache_folder(), true);
	setenv("DEBUGINFOD_MAXTIME", g_strdup_printf("%u", (unsigned)(left_ns / NS_PER_S) ?: 1),
	       true);
	setenv("LC_ALL", "C", true);
	if (!ask_through_library(download->build_id)) {
		execlp("debuginfod-find", "debuginfod-find", "-v", "debuginfo", download->build_id,
		       NULL);
		dprintf(STDERR_FILENO, FAILURE_LINE "%s\n", strerror(ENOSYS));
	}
	_exit(0);
}

struct client_news {
	long done, total;
	int errnum;
};

static void read_line(const char *line, struct client_news *news)
{
	if (sscanf(line, PROGRESS_LINE, &news->done, &news->total) == 2 ||
	    !g_str_has_prefix(line, FAILURE_LINE))
		return;
	for (int errnum = 1; errnum <= EHWPOISON; errnum++)
		if (g_str_equal(line + strlen(FAILURE_LINE), strerror(errnum)))
			news->errnum = errnum;
}

/* Until the client ends, or has to. Returns the reason that it gave for a failure, or ours. */
static int follow_client(const struct download *download, int input)
{
	struct pollfd fds[] = { { input, POLLIN, 0 }, { download->cancel_fd, POLLIN, 0 } };
	struct client_news news = { .errnum = EIO };
	char text[MAX_LINE_BYTES + 1];
	size_t length = 0;

	while (clock_now_ns() < download->deadline_ns + GRACE_NS) {
		/* Before a server has answered, the client counts its turns, and has no total. */
		log_progress(download->label, news.total > 0 ? news.done : 0, MAX(news.total, 1));
		if (poll(fds, G_N_ELEMENTS(fds), POLL_MS) <= 0)
			continue;
		if (fds[1].revents)
			return ECANCELED;

		const ssize_t received = read(input, text + length, MAX_LINE_BYTES - length);
		char *line = text;

		if (received <= 0)
			return news.errnum;
		length += received;
		for (char *end; (end = memchr(line, '\n', text + length - line)); line = end + 1) {
			*end = '\0';
			read_line(line, &news);
		}
		length = (text + length - line) % MAX_LINE_BYTES;
		memmove(text, line, length);
	}
	return ETIME;
}

struct error *debuginfod_download(const struct download *download)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return error_errno(errno, "cannot start a client");

	AUTO_CLOSE int input = ends[0], output = ends[1];
	const pid_t child = fork();

	if (child < 0)
		return error_errno(errno, "cannot start a client");
	if (!child)
		be_client(download, output);
	close_fd(&output);

	const int errnum = follow_client(download, input);

	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	log_progress_end();

	g_autofree char *path = debuginfod_cached_file(download->build_id);

	return path ? NULL : error_errno(errnum, "the download failed");
}
