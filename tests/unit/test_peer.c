/* What the kernel says of the other end of a connection on loopback. */
#include <arpa/inet.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "serve/peer.h"
#include "unit.h"

static void a_closed_client_is_nobody_rather_than_root(G_GNUC_UNUSED void **state)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);
	AUTO_CLOSE int client = socket(AF_INET, SOCK_STREAM, 0);
	uid_t user = -1;

	assert_false(bind(listener, &address, length) || listen(listener, 1) ||
		     getsockname(listener, &address, &length) || connect(client, &address, length));

	AUTO_CLOSE int connection = accept(listener, NULL, NULL);

	assert_null(peer_find_user(connection, &user));
	assert_int_equal(user, geteuid());
	close_fd(&client);
	assert_true(failed(peer_find_user(connection, &user)));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_closed_client_is_nobody_rather_than_root),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
