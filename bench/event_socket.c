/* Our writer for logd, and a reader that stands in for the daemon. */
#include <endian.h>
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "bench/event_channel.h"
#include "eventlog/logd.h"

struct socket_channel {
	struct event_channel ends;
	struct logd *logd;
};

/* Tag 0 with one long, as in liblog's benchmarks. */
static void send_event(struct event_channel *ends)
{
	struct payload payload;

	payload_start(&payload, 0);
	payload_add_long(&payload, 0);
	logd_write(((struct socket_channel *)ends)->logd, &payload);
}

static uint64_t receive_event(struct event_channel *ends)
{
	struct logd_header header = { 0 };

	recv(ends->fd, &header, sizeof(header), 0);
	return le32toh(header.seconds) * NS_PER_S + le32toh(header.nanoseconds);
}

static void close_channel(struct event_channel *ends)
{
	logd_close(((struct socket_channel *)ends)->logd);
	close_fd(&ends->fd);
	g_free(ends);
}

struct error *socket_channel_open(struct event_channel **out)
{
	struct socket_channel *channel = g_new0(struct socket_channel, 1);
	const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t size = sizeof(address);

	channel->ends = (struct event_channel){ CLOCK_REALTIME, fd, send_event, receive_event,
						close_channel };
	*out = &channel->ends;
	/* Given no name, the kernel picks an abstract one, which needs no folder. */
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(sa_family_t)) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &size) < 0)
		return error_errno(errno, "cannot make a socket");
	address.sun_path[0] = '@';
	return logd_open(address.sun_path, false, &channel->logd);
}
