#include "top/terminal.h"

#include <curses.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <wchar.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "report/text/style.h"

#define ESCAPE_DELAY_MS 25

struct terminal {
	SCREEN *screen;
	int real_stderr;
	int held; /* a file in memory */
	off_t taken_bytes;
	off_t printed_bytes;
	bool is_entered;
};

static void set_up_colours(void)
{
	if (!*style_for(stdout).reset || start_color() == ERR || use_default_colors() == ERR)
		return;
	init_pair(TINT_HEAP, COLOR_CYAN, -1);
	init_pair(TINT_RSS, COLOR_YELLOW, -1);
	init_pair(TINT_SIZES, COLOR_GREEN, -1);
	init_pair(TINT_ALERT, COLOR_RED, -1);
}

/* curses lets a resize interrupt system calls, such as the one that writes the final report. */
static void restart_calls_on_resize(void)
{
	struct sigaction action;

	sigaction(SIGWINCH, NULL, &action);
	action.sa_flags |= SA_RESTART;
	sigaction(SIGWINCH, &action, NULL);
}

struct error *terminal_open(struct terminal **out)
{
	static const char *const other_way = "'heaptap attach' needs no terminal";

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return error_hint(error_new("top needs a terminal for its input and output"), "%s",
				  other_way);
	setlocale(LC_CTYPE, "");

	SCREEN *screen = newterm(NULL, stdout, stdin);

	if (!screen || !tigetstr("cup")) {
		endwin();
		return error_hint(
			error_new("cannot draw on a terminal of type '%s'", getenv("TERM") ?: ""),
			"set TERM to one that terminfo knows, such as xterm; %s", other_way);
	}
	restart_calls_on_resize();
	cbreak();
	noecho();
	nodelay(stdscr, TRUE);
	keypad(stdscr, TRUE);
	set_escdelay(ESCAPE_DELAY_MS);
	curs_set(0);
	set_up_colours();
	endwin();
	*out = g_new0(struct terminal, 1);
	(*out)->screen = screen;
	(*out)->real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	(*out)->held = memfd_create("stderr", MFD_CLOEXEC);
	return NULL;
}

void terminal_close(struct terminal *terminal)
{
	if (!terminal)
		return;
	terminal_leave(terminal);
	delscreen(terminal->screen);
	close_fd(&terminal->real_stderr);
	close_fd(&terminal->held);
	g_free(terminal);
}

void terminal_enter(struct terminal *terminal)
{
	if (terminal->is_entered)
		return;
	terminal->is_entered = true;
	dup2(terminal->held, STDERR_FILENO);
	refresh();
}

/* What was held back from *offset on, which it advances. */
static GString *read_held(const struct terminal *terminal, off_t *offset)
{
	GString *text = g_string_new(NULL);
	char piece[1024];

	for (ssize_t size; (size = pread(terminal->held, piece, sizeof(piece), *offset)) > 0;
	     *offset += size)
		g_string_append_len(text, piece, size);
	return text;
}

void terminal_leave(struct terminal *terminal)
{
	if (!terminal->is_entered)
		return;
	terminal->is_entered = false;
	endwin();
	dup2(terminal->real_stderr, STDERR_FILENO);

	g_autoptr(GString) text = read_held(terminal, &terminal->printed_bytes);

	fputs(text->str, stderr);
}

char *terminal_take_message(struct terminal *terminal)
{
	g_autoptr(GString) text = read_held(terminal, &terminal->taken_bytes);
	const char *last_break = strrchr(g_strchomp(text->str), '\n');

	return *text->str ? g_strdup(last_break ? last_break + 1 : text->str) : NULL;
}

static short poll_now(int fd, short events)
{
	struct pollfd asked = { .fd = fd, .events = events };

	return poll(&asked, 1, 0) > 0 ? asked.revents : 0;
}

bool terminal_is_ready(void)
{
	return poll_now(STDOUT_FILENO, POLLOUT) & POLLOUT;
}

bool terminal_is_gone(void)
{
	return poll_now(STDIN_FILENO, 0);
}

void terminal_print(unsigned attributes, const char *format, ...)
{
	g_autofree char *text = FORMAT_ARGUMENTS(format);
	g_autofree char *printable = text_printable(text);
	const bool has_utf8 = g_str_equal(nl_langinfo(CODESET), "UTF-8");

	attrset(attributes);
	for (const char *at = printable; *at; at = g_utf8_next_char(at)) {
		const gunichar character = g_utf8_get_char(at);

		/* The last column stays empty, so that the cursor never moves to the next line. */
		if (getcurx(stdscr) + MAX(wcwidth(character), 1) >= COLS)
			break;
		if (character < 0x80 || has_utf8)
			addnstr(at, g_utf8_next_char(at) - at);
		else
			addch('?');
	}
}
