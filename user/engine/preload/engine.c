/* The engine that counts from inside the target. docs/architecture.md tells how the parts fit. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "engine/preload/channel/memory_file.h"
#include "engine/preload/channel/reader.h"
#include "engine/preload/follow/obstacles.h"
#include "engine/preload/follow/server.h"
#include "engine/preload/follow/wakeup.h"

struct preload {
	struct engine engine;
	struct engine_settings settings;
	int library_fd; /* outlasts the server, for a program that is on its way to load it */
	int session_fd;
	struct trace_session *session;
	struct wakeup wakeup;
	struct processes *processes;
	struct request_server *server;
};

static struct preload *preload_of(const struct engine *engine)
{
	return (struct preload *)engine;
}

/* NULL for an image that is not traced. */
static struct channel_reader *reader_at(const struct preload *preload, guint index)
{
	return ((struct image *)preload->settings.recording->images->pdata[index])->engine_state;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the macro declares a variable */
#define FOR_EACH_READER(name, preload)                                                     \
	for (guint index = 0; index < (preload)->settings.recording->images->len; index++) \
		for (struct channel_reader *name = reader_at(preload, index); name; name = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A table that grows needs room for itself and for one twice its size. */
static void limit_memory(const struct preload *preload)
{
	uint64_t bytes = 0, largest = 0;

	FOR_EACH_READER(reader, preload) {
		const uint64_t own = sink_memory_bytes(reader->image);

		bytes += own;
		largest = MAX(largest, own);
	}

	const bool is_full = bytes + 2 * largest > preload->settings.max_memory_bytes;

	FOR_EACH_READER(reader, preload)
		counters_limit(&reader->counters, is_full);
}

static void follow_processes(struct preload *preload)
{
	g_autoptr(GArray) dead = processes_find_dead(preload->processes);

	preload->wakeup.heartbeat.last_turn_ns = clock_now_ns();
	server_advance(preload->server);
	processes_take_notes(preload->processes, preload->session);
	processes_finish_dead(preload->processes, dead);
	processes_inspect(preload->processes);
}

static bool advance(struct engine *engine)
{
	struct preload *preload = preload_of(engine);
	bool has_more = false;

	follow_processes(preload);
	limit_memory(preload);
	FOR_EACH_READER(reader, preload)
		has_more |= reader_advance(reader);
	return has_more || wakeup_reset(&preload->wakeup);
}

static bool is_done(const struct engine *engine)
{
	return processes_are_gone(preload_of(engine)->processes);
}

static void read_counts(G_GNUC_UNUSED struct engine *engine, struct image *image)
{
	if (image->engine_state)
		reader_export_counts(image->engine_state);
}

static void synchronize(struct engine *engine)
{
	audit_judge(preload_of(engine)->processes->shared.audit);
	FOR_EACH_READER(reader, preload_of(engine)) {
		/* After stop(), targets drop records until they notice that the trace is over. */
		if (preload_of(engine)->server)
			reader_drain(reader);
		reader_rename_threads(reader);
		reader_export_counts(reader);
		reader_export_threads(reader);
	}
}

static void catch_up(struct engine *engine)
{
	struct preload *preload = preload_of(engine);

	follow_processes(preload);
	FOR_EACH_READER(reader, preload)
		reader_drain(reader);
}

static void stop(struct engine *engine)
{
	struct preload *preload = preload_of(engine);

	catch_up(engine);
	wakeup_stop(&preload->wakeup);
	g_clear_pointer(&preload->server, server_free);
	processes_close(preload->processes);
}

static void preload_free(struct preload *preload)
{
	if (!preload)
		return;
	server_free(preload->server);
	processes_free(preload->processes);
	wakeup_stop(&preload->wakeup);
	if (preload->session)
		munmap(preload->session, sizeof(*preload->session));
	close_fd(&preload->wakeup.fd);
	close_fd(&preload->session_fd);
	close_fd(&preload->library_fd);
	close_fd(&preload->engine.fd);
	g_free(preload);
}
DEFINE_AUTO(preload, preload_free)

static void free_engine(struct engine *engine)
{
	preload_free(preload_of(engine));
}

static const struct engine_operations operations = {
	.advance = advance,
	.is_done = is_done,
	.read_counts = read_counts,
	.synchronize = synchronize,
	.catch_up = catch_up,
	.stop = stop,
	.free = free_engine,
};

static struct error *check_command(const char *name)
{
	char buffer[PATH_MAX];
	const char *path = program_find(name, getenv("PATH"), buffer);
	const enum obstacle obstacle =
		path && *path ? program_obstacle(AT_FDCWD, path) : OBSTACLE_NONE;

	if (obstacle == OBSTACLE_NONE)
		return NULL;
	return error_hint(error_new("the preload engine cannot trace %s: %s", name,
				    obstacle_reason(obstacle)),
			  "run heaptap as root, with --engine bpf");
}

static struct error *gather_descriptors(struct preload *preload)
{
	const int fds[] = { preload->wakeup.fd, preload->processes->epoll_fd,
			    server_fd(preload->server) };
	struct epoll_event event = { .events = EPOLLIN };

	preload->engine.fd = epoll_create1(EPOLL_CLOEXEC);
	for (size_t i = 0; i < G_N_ELEMENTS(fds); i++)
		if (epoll_ctl(preload->engine.fd, EPOLL_CTL_ADD, fds[i], &event))
			return error_errno(errno, "cannot wait for the command");
	return NULL;
}

struct error *preload_engine_start(const struct engine_settings *settings, struct engine **out)
{
	struct started_command *command = settings->command;
	struct profile *profile = settings->recording->profile;
	AUTO(preload) *preload = g_new(struct preload, 1);

	*preload = (struct preload){ .engine = { &operations, -1 },
				     .settings = *settings,
				     .library_fd = -1,
				     .session_fd = -1,
				     .wakeup.fd = -1 };
	TRY(check_command(command->argv[0]));
	TRY(library_file_open(&preload->library_fd));
	object_cache_lend(settings->recording->objects, preload->library_fd);
	TRY(shared_memory_new("heaptap-session", sizeof(struct trace_session),
			      sizeof(struct trace_session), &preload->session_fd,
			      (void **)&preload->session));
	TRY(wakeup_start(&preload->wakeup, preload->session));
	TRY(processes_new(&preload->settings, &preload->processes));
	TRY(server_new(preload->processes, preload->session_fd, preload->library_fd,
		       &preload->server));
	TRY(gather_descriptors(preload));

	g_auto(GStrv) environment = server_environment(preload->server);
	g_autofree char *command_line = g_strjoinv(" ", command->argv);

	profile->engine = ENGINE_PRELOAD;
	profile->totals_estimated = profile->sample_bytes;
	processes_expect(preload->processes, command->pid, command_line, OBSTACLE_NONE);
	command_release(command, environment);
	*out = &((struct preload *)g_steal_pointer(&preload))->engine;
	return NULL;
}
