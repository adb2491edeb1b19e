#include "engine/preload/follow/server.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/random.h>

#define EVENTS_AT_ONCE 256

struct client_connection {
	int fd;
	pid_t pid;
	bool awaits_exec;
	bool awaits_reply; /* until the process's memory has been read for the last time */
	struct client_request exec;
};

struct request_server {
	struct processes *processes;
	int session_fd;
	int library_fd;
	int listener;
	int epoll_fd;
	struct server_reply reply;
	GHashTable *connections; /* a set */
};

static void connection_free(void *pointer)
{
	struct client_connection *connection = pointer;

	close(connection->fd);
	g_free(connection);
}

void server_free(struct request_server *server)
{
	if (!server)
		return;
	g_hash_table_unref(server->connections);
	close_fd(&server->epoll_fd);
	close_fd(&server->listener);
	g_free(server);
}
DEFINE_AUTO(request_server, server_free)

static bool draw_ticket(struct ticket *ticket)
{
	if (getrandom(ticket, sizeof(*ticket), 0) != sizeof(*ticket))
		return false;
	for (char *digit = (char *)ticket; digit < (char *)(ticket + 1); digit++)
		*digit = "0123456789abcdef"[*digit & 0xf];
	return true;
}

static bool watch(const struct request_server *server, int fd, struct client_connection *connection)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = connection };

	return !epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static bool start_listening(struct request_server *server)
{
	struct sockaddr_un address;

	server->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	server->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (server->epoll_fd < 0 || server->listener < 0 || !draw_ticket(&server->reply.ticket))
		return false;

	const socklen_t size = ticket_address(&server->reply.ticket, &address);

	return !bind(server->listener, (struct sockaddr *)&address, size) &&
	       !listen(server->listener, SOMAXCONN) && watch(server, server->listener, NULL);
}

struct error *server_new(struct processes *processes, int session_fd, int library_fd,
			 struct request_server **out)
{
	AUTO(request_server) *server = g_new(struct request_server, 1);

	*server = (struct request_server){
		.processes = processes,
		.session_fd = session_fd,
		.library_fd = library_fd,
		.listener = -1,
		.epoll_fd = -1,
		.connections = g_hash_table_new_full(NULL, NULL, connection_free, NULL),
	};
	if (!start_listening(server))
		return error_errno(errno, "cannot make a socket for the command");
	g_snprintf(server->reply.library_path, LIBRARY_PATH_BYTES, "/proc/%d/fd/%d", getpid(),
		   server->library_fd);
	*out = g_steal_pointer(&server);
	return NULL;
}

int server_fd(const struct request_server *server)
{
	return server->epoll_fd;
}

GStrv server_environment(const struct request_server *server)
{
	const char *theirs = getenv(PRELOAD_VARIABLE);
	GStrv environment = g_new0(char *, 3);

	environment[0] = g_strconcat(PRELOAD_VARIABLE "=", server->reply.library_path,
				     theirs ? ":" : NULL, theirs, NULL);
	environment[1] = g_strdup_printf(TICKET_VARIABLE "=%.*s", (int)sizeof(struct ticket),
					 (const char *)&server->reply.ticket);
	return environment;
}

static bool send_reply(struct request_server *server, int fd, const int *descriptors, size_t count)
{
	union descriptors control = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS } };
	struct iovec data = { &server->reply, sizeof(server->reply) };
	const struct msghdr message = { .msg_iov = &data,
					.msg_iovlen = 1,
					.msg_control = &control,
					.msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
	return sendmsg(fd, &message, MSG_NOSIGNAL) > 0;
}

/* A join proves the exec, even while another thread's child keeps the exec's socket open. */
static void forget_exec(void *key, G_GNUC_UNUSED void *value, void *pid)
{
	struct client_connection *connection = key;

	if (connection->pid == GPOINTER_TO_INT(pid))
		connection->awaits_exec = false;
}

static void serve_join(struct request_server *server, const struct client_connection *connection,
		       struct client_request *request)
{
	char byte;

	g_hash_table_foreach(server->connections, forget_exec, GINT_TO_POINTER(connection->pid));
	/* Only a process that gave up sends more. A killed process has allocated nothing. */
	if (recv(connection->fd, &byte, 1, MSG_PEEK) > 0)
		request->obstacle = OBSTACLE_TIMED_OUT;

	AUTO_CLOSE int channel_fd = processes_join(server->processes, connection->pid, request);

	if (channel_fd >= 0)
		send_reply(server, connection->fd, (int[]){ server->session_fd, channel_fd }, 2);
}

static void let_exec_once_read(void *key, G_GNUC_UNUSED void *value, void *context)
{
	struct client_connection *connection = key;
	struct request_server *server = context;
	const struct preload_tracee *tracee =
		connection->awaits_reply ? processes_find(server->processes, connection->pid)
					 : NULL;

	if (!connection->awaits_reply || (tracee && tracee->image && tracee->image->is_being_read))
		return;
	connection->awaits_reply = false;
	if (!send_reply(server, connection->fd, &server->library_fd, 1))
		connection->exec.obstacle = OBSTACLE_TIMED_OUT;
}

/* Returns whether the connection may bring another request. */
static bool serve(struct request_server *server, struct client_connection *connection,
		  struct client_request *request)
{
	switch (request->kind) {
	case REQUEST_EXECED:
	case REQUEST_FORKED:
		serve_join(server, connection, request);
		return false;
	case REQUEST_WILL_EXEC:
		preload_tracee_before_exec(processes_find(server->processes, connection->pid));
		connection->awaits_exec = true;
		connection->exec = *request;
		connection->awaits_reply = true;
		return true;
	case REQUEST_WILL_SPAWN:
		return server->processes->descendants &&
		       send_reply(server, connection->fd, &server->library_fd, 1);
	case REQUEST_LATE_OBSTACLE:
		connection->exec.obstacle = request->obstacle;
		return true;
	case REQUEST_SPAWNED:
		if (request->obstacle != OBSTACLE_NONE)
			processes_list_untraced(server->processes, request->child, request->command,
						request->obstacle);
		return false;
	default:
		return false;
	}
}

static void read_requests(struct request_server *server, struct client_connection *connection)
{
	struct client_request request;
	ssize_t size;

	while ((size = recv(connection->fd, &request, sizeof(request), 0)) == sizeof(request)) {
		request.command[sizeof(request.command) - 1] = '\0';
		if (!serve(server, connection, &request))
			break;
	}
	if (size < 0 && errno == EAGAIN)
		return;
	if (size <= 0 && connection->awaits_exec)
		processes_expect(server->processes, connection->pid, connection->exec.command,
				 connection->exec.obstacle);
	g_hash_table_remove(server->connections, connection);
}

static bool accept_one(struct request_server *server)
{
	AUTO_CLOSE int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (fd < 0)
		return false;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    !processes_include(server->processes, peer.pid))
		return true;

	struct client_connection *connection = g_new0(struct client_connection, 1);

	connection->fd = g_steal_fd(&fd);
	connection->pid = peer.pid;
	g_hash_table_add(server->connections, connection);
	watch(server, connection->fd, connection);
	read_requests(server, connection);
	return true;
}

void server_advance(struct request_server *server)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	const int count = epoll_wait(server->epoll_fd, events, EVENTS_AT_ONCE, 0);
	bool has_callers = false;

	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr)
			read_requests(server, events[i].data.ptr);
		else
			has_callers = true;
	}
	for (int i = 0; i < EVENTS_AT_ONCE && has_callers; i++)
		has_callers = accept_one(server);
	g_hash_table_foreach(server->connections, let_exec_once_read, server);
}
