#include "eventlog/logd.h"

#include <endian.h>
#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/log.h"
#include "eventlog/feed.h"

struct logd {
	int fd; /* never connected, so that a daemon that starts late, or again, is reached */
	struct sockaddr_un address;
	socklen_t address_size;
	const char *path;
	uint16_t tid;
	struct event_feed *feed;
	uint64_t lost_events;
};

bool logd_write(struct logd *logd, const struct payload *payload)
{
	const uint64_t now_ns = clock_read_ns(CLOCK_REALTIME);
	struct logd_header header = {
		.log_id = LOG_ID_EVENTS,
		.tid = htole16(logd->tid),
		.seconds = htole32(now_ns / NS_PER_S),
		.nanoseconds = htole32(now_ns % NS_PER_S),
	};
	struct iovec parts[] = { { &header, sizeof(header) },
				 { (void *)payload->bytes, payload->size } };
	const struct msghdr message = {
		.msg_name = &logd->address,
		.msg_namelen = logd->address_size,
		.msg_iov = parts,
		.msg_iovlen = G_N_ELEMENTS(parts),
	};

	return sendmsg(logd->fd, &message, MSG_NOSIGNAL) >= 0;
}

static void take_event(struct record_origin origin G_GNUC_UNUSED, const struct payload *payload,
		       void *context)
{
	struct logd *logd = context;

	if (!logd_write(logd, payload) && logd->lost_events++ == 0)
		log_notice("cannot send events to %s: %s; the trace goes on, and counts those lost",
			   logd->path, errno == EAGAIN ? "it is full" : strerror(errno));
}

struct error *logd_open(const char *path, bool with_dalvik_tags, struct logd **out)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (g_strlcpy(address.sun_path, path, sizeof(address.sun_path)) >= sizeof(address.sun_path))
		return error_usage("a socket's path may have %zu bytes at most: %s",
				   sizeof(address.sun_path) - 1, path);
	if (path[0] == '@')
		address.sun_path[0] = '\0';

	const int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return error_errno(errno, "cannot make a socket for the event log");

	struct logd *logd = g_new(struct logd, 1);
	const struct event_sink sink = { .take = take_event,
					 .context = logd,
					 .wants_dalvik_tags = with_dalvik_tags };

	*logd = (struct logd){ .fd = fd,
			       .address = address,
			       .address_size =
				       offsetof(struct sockaddr_un, sun_path) + strlen(path),
			       .path = g_intern_string(path),
			       .tid = gettid(),
			       .feed = event_feed_new(sink) };
	*out = logd;
	return NULL;
}

void logd_close(struct logd *logd)
{
	if (!logd)
		return;
	event_feed_free(logd->feed);
	close(logd->fd);
	g_free(logd);
}

uint64_t logd_send_news(struct logd *logd, const struct profile *profile)
{
	event_feed_advance(logd->feed, profile, profile->processes);
	return logd->lost_events;
}
