// store_server SOCKET
//
// Takes redis's SET command on four threads, in plain C++ that allocates seven times a request.
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace
{
constexpr int THREADS = 4, SHARDS = 1024, MAX_EVENTS = 64;

struct Connection {
	int socket;
	std::string input;
};

struct Shard {
	std::mutex lock;
	std::unordered_map<std::string, std::shared_ptr<std::string>> values;
} shards[SHARDS];

// Returns no words, and leaves `at` alone, unless the command is whole.
std::vector<std::string> parse(const std::string &input, size_t &at)
{
	std::vector<std::string> words;
	size_t next = input.find('\n', at);

	for (long left = std::atol(input.c_str() + at + 1); left > 0; left--) {
		const size_t start = next == input.npos ? next : input.find('\n', next + 1);
		const size_t end = start == input.npos ? start : input.find('\n', start + 1);

		if (end == input.npos)
			return {};
		words.push_back(input.substr(start + 1, end - start - 2));
		next = end;
	}
	at = words.empty() ? at : next + 1;
	return words;
}

void store(const std::string &key, const std::string &text)
{
	Shard &shard = shards[std::hash<std::string>()(key) % SHARDS];
	auto value = std::make_shared<std::string>(text);
	const std::lock_guard<std::mutex> guard(shard.lock);

	shard.values[key].swap(value);
}

bool answer(Connection &connection)
{
	char buffer[16384];
	const ssize_t size = read(connection.socket, buffer, sizeof(buffer));
	std::string output;
	size_t at = 0;

	if (size <= 0)
		return false;
	connection.input.append(buffer, size);
	while (at < connection.input.size()) {
		const auto words = parse(connection.input, at);

		if (words.size() != 3)
			break;
		store(words[1], words[2]);
		output += "+OK\r\n";
	}
	connection.input.erase(0, at);
	return send(connection.socket, output.data(), output.size(), MSG_NOSIGNAL) >= 0;
}

void work(int events)
{
	for (epoll_event ready[MAX_EVENTS];;) {
		const int count = epoll_wait(events, ready, MAX_EVENTS, -1);

		for (int i = 0; i < count; i++) {
			auto *connection = static_cast<Connection *>(ready[i].data.ptr);

			if (!answer(*connection)) {
				close(connection->socket);
				delete connection;
			}
		}
	}
}
} // namespace

int main(int argc, char **argv)
{
	const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	sockaddr_un address = { AF_UNIX, "" };
	int events[THREADS];

	std::snprintf(address.sun_path, sizeof(address.sun_path), "%s", argc == 2 ? argv[1] : "");
	if (bind(listener, reinterpret_cast<sockaddr *>(&address), sizeof(address)) ||
	    listen(listener, SOMAXCONN))
		return 1;
	for (int &each : events)
		std::thread(work, each = epoll_create1(0)).detach();
	std::puts("ready to accept connections");
	std::fflush(stdout);
	for (unsigned turn = 0;; turn++) {
		auto *connection = new Connection{ accept(listener, nullptr, nullptr), "" };
		epoll_event event = { EPOLLIN, { connection } };

		epoll_ctl(events[turn % THREADS], EPOLL_CTL_ADD, connection->socket, &event);
	}
}
