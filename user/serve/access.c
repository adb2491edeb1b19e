#include "serve/access.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <signal.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "serve/peer.h"
#include "target/process.h"

#define MAX_TOKEN_FILE_BYTES 4096
#define SCHEME "Bearer "
#define ASK_WITH_TOKEN "ask as root on this machine, or start serve with --token-file"

/* Scrapers send a file's byte order mark along, so both sides are trimmed alike. */
static char *trim(const char *text)
{
	if (g_str_has_prefix(text, BYTE_ORDER_MARK))
		text += strlen(BYTE_ORDER_MARK);
	return g_strstrip(g_strdup(text));
}

static bool is_one_word(const char *text)
{
	while (g_ascii_isgraph(*text))
		text++;
	return !*text;
}

static struct error *read_token(const char *path, char **token)
{
	char text[MAX_TOKEN_FILE_BYTES + 2] = "";
	AUTO_FCLOSE FILE *stream = fopen(path, "re");
	const size_t size = stream ? fread(text, 1, sizeof(text) - 1, stream) : 0;

	if (!stream || ferror(stream))
		return error_errno(errno, "cannot read the token in %s", path);
	if (size > MAX_TOKEN_FILE_BYTES)
		return error_new("%s is too long for a token, at over %d bytes", path,
				 MAX_TOKEN_FILE_BYTES);
	if (strlen(text) < size)
		return error_new("%s is UTF-16, or not text at all", path);

	g_autofree char *word = trim(text);

	if (!*word)
		return error_new("%s has no token in it", path);
	if (!is_one_word(word))
		return error_new("%s must hold the token alone: one line of ASCII, with no spaces",
				 path);
	*token = g_steal_pointer(&word);
	return NULL;
}

struct error *access_load_token(const char *path, char **token)
{
	return error_hint(read_token(path, token),
			  "make one with: (umask 077; openssl rand -hex 32 >FILE)");
}

/* The time that comparing digests takes says nothing of how much of the token was right. */
static bool is_same_secret(const char *first, const char *second)
{
	g_autofree char *one = g_compute_checksum_for_string(G_CHECKSUM_SHA256, first, -1);
	g_autofree char *other = g_compute_checksum_for_string(G_CHECKSUM_SHA256, second, -1);

	return g_str_equal(one, other);
}

struct error *access_check_token(struct evhttp_request *request, const char *token)
{
	const char *header =
		evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");

	if (!header || g_ascii_strncasecmp(header, SCHEME, strlen(SCHEME)) != 0)
		return error_hint(error_new("a trace needs this server's token"),
				  "send the header Authorization: " SCHEME "TOKEN");

	g_autofree char *sent = trim(header + strlen(SCHEME));

	if (!is_same_secret(sent, token))
		return error_hint(error_new("the token is wrong"),
				  "send what the file of --token-file held when serve started");
	return NULL;
}

struct error *access_identify(struct evhttp_request *request, uid_t *owner)
{
	struct evhttp_connection *connection = evhttp_request_get_connection(request);
	const int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));

	TRY(error_hint(peer_find_user(fd, owner), ASK_WITH_TOKEN));
	if (*owner == 0 || *owner == geteuid())
		*owner = ANY_OWNER;
	return NULL;
}

struct error *access_check_process(pid_t pid, uid_t owner)
{
	g_autofree char *status = NULL;

	if (owner == ANY_OWNER)
		return NULL;

	/* A set-user-id program, or a daemon that acts for a user, has other ids too. */
	g_autofree char *ids = g_strdup_printf("\nUid:\t%1$u\t%1$u\t%1$u\t%1$u\n", owner);

	if (failed(process_read(pid, "status", &status, NULL)) ? kill(pid, 0) && errno == ESRCH
							       : strstr(status, ids) != NULL)
		return NULL;
	return error_hint(
		error_new("user %u may not trace pid %d, which is another user's", owner, pid),
		ASK_WITH_TOKEN);
}
