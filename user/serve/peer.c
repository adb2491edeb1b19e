#include "serve/peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/cleanup.h"
#include "serve/listener.h"

#define CANNOT_TELL "the kernel cannot tell who is asking"

struct question {
	struct nlmsghdr header;
	struct inet_diag_req_v2 body;
};

struct socket_diag_reply {
	struct nlmsghdr header;
	struct inet_diag_msg body;
};

static void copy_end(const struct listen_address *end, __be32 *host, __be16 *port)
{
	if (end->any.sa_family == AF_INET6) {
		memcpy(host, &end->v6.sin6_addr, sizeof(end->v6.sin6_addr));
		*port = end->v6.sin6_port;
	} else {
		*host = end->v4.sin_addr.s_addr;
		*port = end->v4.sin_port;
	}
}

/* The client's socket has the same two addresses as the server's, swapped. */
static bool describe_client(int connection, struct inet_diag_req_v2 *wanted)
{
	struct listen_address ours = { .length = sizeof(ours.v6) };
	struct listen_address theirs = ours;

	if (getsockname(connection, &ours.any, &ours.length) ||
	    getpeername(connection, &theirs.any, &theirs.length))
		return false;
	*wanted = (struct inet_diag_req_v2){
		.sdiag_family = theirs.any.sa_family,
		.sdiag_protocol = IPPROTO_TCP,
		.id.idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE },
	};
	copy_end(&theirs, wanted->id.idiag_src, &wanted->id.idiag_sport);
	copy_end(&ours, wanted->id.idiag_dst, &wanted->id.idiag_dport);
	return true;
}

struct error *peer_find_user(int connection, uid_t *user)
{
	struct question question = { .header = { .nlmsg_len = sizeof(question),
						 .nlmsg_type = SOCK_DIAG_BY_FAMILY,
						 .nlmsg_flags = NLM_F_REQUEST } };
	struct socket_diag_reply answer = { 0 };
	AUTO_CLOSE int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	if (kernel < 0 || !describe_client(connection, &question.body) ||
	    send(kernel, &question, sizeof(question), 0) < 0 ||
	    recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
		return error_errno(errno, CANNOT_TELL);
	/*
	 * A socket that was closed has no inode, and reads as root's. Where no connection matches,
	 * the kernel answers with any listener on the client's port.
	 */
	if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || !answer.body.idiag_inode ||
	    answer.body.idiag_state == TCP_LISTEN)
		return error_new(CANNOT_TELL);
	*user = answer.body.idiag_uid;
	return NULL;
}
