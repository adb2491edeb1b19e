/*
 * redis_load SOCKET
 *
 * Keeps a server at full load, as `redis-benchmark -t set -r 100000 -P 16` does, but without end.
 * For each line of input, it prints the requests a second and the 99th percentile of their latency
 * in microseconds, since the previous line.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define CONNECTIONS 50
#define BATCH 16
#define KEYS 100000
#define MAX_LATENCY_US 100000
#define REQUEST "*3\r\n$3\r\nSET\r\n$16\r\nkey:000000000000\r\n$32\r\n" VALUE "\r\n"
#define VALUE "0123456789abcdef0123456789abcdef"
#define REPLY "+OK\r\n"

static struct connection {
	int socket;
	ssize_t awaited_bytes;
	double sent_us;
} connections[CONNECTIONS];

static long latencies[MAX_LATENCY_US + 1], batches;

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void send_batch(struct connection *connection)
{
	const long key_end = strstr(REQUEST, "\r\n$32") - REQUEST;
	char batch[BATCH][sizeof(REQUEST) - 1];

	for (int i = 0; i < BATCH; i++) {
		memcpy(batch[i], REQUEST, sizeof(batch[i]));
		for (long key = random() % KEYS, at = key_end; key; key /= 10)
			batch[i][--at] = (char)('0' + key % 10);
	}
	connection->awaited_bytes = BATCH * strlen(REPLY);
	connection->sent_us = now_us();
	if (write(connection->socket, batch, sizeof(batch)) != sizeof(batch))
		exit(1);
}

static void receive(struct connection *connection)
{
	char replies[BATCH * sizeof(REPLY)];
	const ssize_t size = read(connection->socket, replies, sizeof(replies));

	if (size <= 0 || memchr(replies, '-', size))
		exit(1);
	connection->awaited_bytes -= size;
	if (connection->awaited_bytes)
		return;

	const long latency_us = (long)(now_us() - connection->sent_us);

	latencies[latency_us < MAX_LATENCY_US ? latency_us : MAX_LATENCY_US]++;
	batches++;
	send_batch(connection);
}

static void print_figures(void)
{
	static double start_us;
	long p99_us = MAX_LATENCY_US;

	if (read(STDIN_FILENO, &(char){ 0 }, 1) != 1)
		exit(0);
	for (long slower = 0; p99_us && (slower += latencies[p99_us]) <= batches / 100;)
		p99_us--;
	printf("%.0f %ld\n", (double)batches * BATCH * 1e6 / (now_us() - start_us), p99_us);
	fflush(stdout);
	memset(latencies, 0, sizeof(latencies));
	batches = 0;
	start_us = now_us();
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct epoll_event ready[CONNECTIONS + 1];
	const int events = epoll_create1(0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", argc == 2 ? argv[1] : "");
	epoll_ctl(events, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){ EPOLLIN, { NULL } });
	for (struct connection *each = connections; each < connections + CONNECTIONS; each++) {
		each->socket = socket(AF_UNIX, SOCK_STREAM, 0);
		if (connect(each->socket, (struct sockaddr *)&address, sizeof(address)))
			return 1;
		epoll_ctl(events, EPOLL_CTL_ADD, each->socket,
			  &(struct epoll_event){ EPOLLIN, { each } });
		send_batch(each);
	}
	for (;;) {
		const int count = epoll_wait(events, ready, CONNECTIONS + 1, -1);

		for (int i = 0; i < count; i++)
			if (ready[i].data.ptr)
				receive(ready[i].data.ptr);
			else
				print_figures();
	}
}
