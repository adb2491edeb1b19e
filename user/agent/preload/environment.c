#include "agent/preload/environment.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>

#define PRELOAD_PREFIX PRELOAD_VARIABLE "="
#define TICKET_PREFIX TICKET_VARIABLE "="
#define OUR_TEXT_BYTES \
	(sizeof(PRELOAD_PREFIX ":" TICKET_PREFIX) + LIBRARY_PATH_BYTES + sizeof(struct ticket) + 1)

/* Of several entries with one name, the loader uses the last. */
static char *const *find_entry(char *const *environment, const char *name)
{
	const size_t length = strlen(name);
	char *const *found = NULL;

	for (; environment && *environment; environment++)
		if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
			found = environment;
	return found;
}

const char *environment_get(char *const *environment, const char *name)
{
	char *const *entry = find_entry(environment, name);

	return entry ? *entry + strlen(name) + 1 : NULL;
}

/* The text is wiped too, or a program could pass it on from /proc/self/environ. */
static void remove_entry(char **entry)
{
	memset(*entry, 0, strlen(*entry));
	for (; *entry; entry++)
		entry[0] = entry[1];
}

static bool is_lent(const char *path)
{
	return strncmp(path, LENT_PATH_PREFIX, strlen(LENT_PATH_PREFIX)) == 0;
}

static void close_lent_descriptor(const char *path)
{
	int fd = 0;

	if (!is_lent(path))
		return;
	for (path += strlen(LENT_PATH_PREFIX); *path >= '0' && *path <= '9'; path++)
		fd = 10 * fd + (*path - '0');
	SYSCALL(close, fd);
}

static void restore_preload(char **entry)
{
	char *ours = *entry;
	char *end = strchrnul(ours, ':');

	close_lent_descriptor(ours + strlen(PRELOAD_PREFIX));
	if (!*end) {
		remove_entry(entry);
		return;
	}
	*entry = end + 1 - strlen(PRELOAD_PREFIX);
	memcpy(*entry, PRELOAD_PREFIX, strlen(PRELOAD_PREFIX));
	/* Readers of /proc/self/environ stop at an empty entry, so the gap becomes a variable. */
	memset(ours, '_', *entry - ours);
	(*entry)[-2] = '=';
	(*entry)[-1] = '\0';
}

static size_t count_entries(char *const *environment)
{
	size_t count = 0;

	while (environment && environment[count])
		count++;
	return count;
}

bool environment_take_ticket(char **environment, struct ticket *ticket)
{
	const char *text = environment_get(environment, TICKET_VARIABLE);

	if (!text || strlen(text) != sizeof(*ticket) || !find_entry(environment, PRELOAD_VARIABLE))
		return false;
	memcpy(ticket, text, sizeof(*ticket));

	char **end = environment + count_entries(environment);

	remove_entry((char **)find_entry(environment, TICKET_VARIABLE));
	restore_preload((char **)find_entry(environment, PRELOAD_VARIABLE));
	/* Some runtimes look for the auxiliary vector behind the environment. */
	if (!end[-2])
		end[-1] = (char *)AT_IGNORE;
	return true;
}

size_t environment_room(char *const *environment)
{
	return (count_entries(environment) + 3) * sizeof(char *) + OUR_TEXT_BYTES +
	       strlen(environment_get(environment, PRELOAD_VARIABLE) ?: "");
}

static char *put_ticket(char *text)
{
	return mempcpy(stpcpy(text, TICKET_PREFIX), &library.ticket, sizeof(library.ticket));
}

char **environment_extend(char *const *environment, const char *library_path, void *room)
{
	char *const *theirs = find_entry(environment, PRELOAD_VARIABLE);
	size_t count = count_entries(environment);
	char **extended = room;
	char *text = (char *)(extended + count + 3);

	for (size_t i = 0; i < count; i++)
		extended[i] = environment[i];
	extended[theirs ? (size_t)(theirs - environment) : count++] = text;
	text = stpcpy(stpcpy(text, PRELOAD_PREFIX), library_path);
	if (theirs)
		text = stpcpy(stpcpy(text, ":"), *theirs + strlen(PRELOAD_PREFIX));
	extended[count++] = ++text;
	*put_ticket(text) = '\0';
	extended[count] = NULL;
	return extended;
}

#define BORROW_START "{ command exec "
#define BORROW_END "; } 2>/dev/null && "
#define KEEP_THEIRS "\"${" PRELOAD_VARIABLE "+:$" PRELOAD_VARIABLE "}\" "
#define BEFORE_COMMAND "; exec /bin/sh -c '"
#define AFTER_COMMAND "' sh"
#define QUOTED_QUOTE "'\\''"

size_t command_room(const char *command)
{
	size_t size = sizeof(BORROW_START "9<" BORROW_END
					  "export " KEEP_THEIRS BEFORE_COMMAND AFTER_COMMAND) +
		      LIBRARY_PATH_BYTES + OUR_TEXT_BYTES;

	for (; *command; command++)
		size += *command == '\'' ? strlen(QUOTED_QUOTE) : 1;
	return size;
}

/* A descriptor that a shell can name and will not inherit, or 0. */
static char spare_descriptor_digit(void)
{
	for (int fd = 9; fd > 2; fd--)
		if (SYSCALL(fcntl, fd, F_GETFD))
			return '0' + fd;
	return 0;
}

/* The shell opens the library if it can, and so goes on without it if heaptap has gone by then. */
static char *put_export(char *text, const char *library_path)
{
	const char digit[] = { is_lent(library_path) ? 0 : spare_descriptor_digit(), '\0' };

	if (!*digit)
		return stpcpy(stpcpy(text, "export " PRELOAD_PREFIX), library_path);
	text = stpcpy(stpcpy(stpcpy(stpcpy(text, BORROW_START), digit), "<"), library_path);
	return stpcpy(stpcpy(text, BORROW_END "export " PRELOAD_PREFIX LENT_PATH_PREFIX), digit);
}

void command_extend(const char *command, const char *library_path, char *room)
{
	char *text = put_export(room, library_path);

	text = stpcpy(put_ticket(stpcpy(text, KEEP_THEIRS)), BEFORE_COMMAND);
	for (; *command; command++)
		text = *command == '\'' ? stpcpy(text, QUOTED_QUOTE) : mempcpy(text, command, 1);
	stpcpy(text, AFTER_COMMAND);
}
