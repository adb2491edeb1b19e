#include "top/top.h"

#include <curses.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "top/screen.h"
#include "top/terminal.h"

#define REFRESH_NS NS_PER_S
#define FIRST_REFRESH_NS (300 * NS_PER_MS)
#define MESSAGE_NS (5 * NS_PER_S)
/* With very many sites, snapshots become rarer, so that the trace keeps up. */
#define REST_PER_SNAPSHOT 20
#define ESCAPE '\033'
#define FAR_ROWS (INT_MAX / 2)

struct top {
	struct terminal *terminal;
	struct screen screen;
	bool needs_drawing;
	uint64_t refresh_ns; /* these are times on the monotonic clock */
	uint64_t next_snapshot_ns;
	uint64_t message_ends_ns;
	_Atomic(enum metric) wanted_metric;
	_Atomic(struct site_list *) delivered; /* by the snapshot's thread */
};

struct error *top_open(const char *title, struct top **out)
{
	struct terminal *terminal;

	TRY(terminal_open(&terminal));
	*out = g_new0(struct top, 1);
	(*out)->terminal = terminal;
	(*out)->screen =
		(struct screen){ .title = title, .list = site_list_new(NULL, screen_columns[0]) };
	return NULL;
}

void top_close(struct top *top)
{
	if (!top)
		return;
	terminal_close(top->terminal);
	site_list_free(top->screen.list);
	site_list_free(top->delivered);
	g_free(top->screen.message);
	g_free(top);
}

void top_leave(void *context)
{
	const struct top *top = context;

	terminal_leave(top->terminal);
}

static void sort_by_column(struct screen *screen, int column)
{
	screen->shows_stack = false;
	site_list_sort(screen->list, screen_columns[(column + SCREEN_COLUMNS) % SCREEN_COLUMNS]);
}

static int sorted_column(const struct screen *screen)
{
	int column = 0;

	while (screen_columns[column] != screen->list->metric)
		column++;
	return column;
}

static void show_stack(struct screen *screen, bool shows_stack)
{
	screen->shows_stack = shows_stack && screen->list->sites->len;
	screen->list->follows_selected |= screen->shows_stack;
	screen->scroll = 0;
}

static int rows_moved_by(int key, int page_rows)
{
	const struct {
		int keys[2];
		int rows;
	} moves[] = {
		{ { KEY_UP, 'k' }, -1 },
		{ { KEY_DOWN, 'j' }, 1 },
		{ { KEY_PPAGE, 'b' }, -page_rows },
		{ { KEY_NPAGE, 'f' }, page_rows },
		{ { KEY_HOME, 'g' }, -FAR_ROWS },
		{ { KEY_END, 'G' }, FAR_ROWS },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(moves); i++)
		if (key == moves[i].keys[0] || key == moves[i].keys[1])
			return moves[i].rows;
	return 0;
}

static void take_key(struct screen *screen, int key)
{
	const int rows = rows_moved_by(key, screen->page_rows);

	if (rows && screen->shows_stack)
		screen->scroll = CLAMP((int64_t)screen->scroll + rows, 0, FAR_ROWS);
	else if (rows)
		site_list_move(screen->list, rows);
	else if (key == '\n' || key == KEY_ENTER || key == ESCAPE)
		show_stack(screen, key != ESCAPE && !screen->shows_stack);
	else if (key == KEY_LEFT || key == KEY_RIGHT)
		sort_by_column(screen, sorted_column(screen) + (key == KEY_LEFT ? -1 : 1));
	else if (key >= '1' && key < '1' + SCREEN_COLUMNS)
		sort_by_column(screen, key - '1');
	else if (screen->end_message)
		return;
	else if (key == 'p' || key == ' ')
		screen->is_paused = !screen->is_paused;
	else if (key == 's')
		raise(SIGUSR1);
}

static void deliver(struct profile *profile, void *context)
{
	struct top *top = context;
	struct view *view = NULL;

	error_free(view_new(profile, NULL, &view));
	view->owned_profile = profile;
	site_list_free(atomic_exchange(&top->delivered, site_list_new(view, top->wanted_metric)));
}

static void refresh_figures(struct top *top, struct trace *trace, uint64_t now_ns)
{
	struct screen *screen = &top->screen;
	struct site_list *newer = atomic_exchange(&top->delivered, NULL);

	top->wanted_metric = screen->list->metric;
	if (newer) {
		screen->list = site_list_replace(screen->list, newer);
		top->needs_drawing = true;
	}
	if (now_ns < top->refresh_ns)
		return;
	screen->has_stacks = trace_peek(trace)->has_stacks;
	if (top->refresh_ns && screen->has_stacks && now_ns >= top->next_snapshot_ns &&
	    trace_snapshot(trace, deliver, top))
		top->next_snapshot_ns = now_ns + REST_PER_SNAPSHOT * (clock_now_ns() - now_ns);
	gauges_update(&screen->gauges, trace_peek(trace));
	top->refresh_ns = now_ns + (top->refresh_ns ? REFRESH_NS : FIRST_REFRESH_NS);
	top->needs_drawing = true;
}

static void refresh_message(struct top *top, uint64_t now_ns)
{
	char *message = terminal_take_message(top->terminal);

	if (!message && (!top->screen.message || now_ns < top->message_ends_ns))
		return;
	g_free(top->screen.message);
	top->screen.message = message;
	top->message_ends_ns = now_ns + MESSAGE_NS;
	top->needs_drawing = true;
}

/* False once the user has had enough. */
static bool take_keys(struct top *top)
{
	if (terminal_is_gone())
		return false;
	terminal_enter(top->terminal);
	for (int key; (key = getch()) != ERR; top->needs_drawing = true) {
		if (key == 'q')
			return false;
		take_key(&top->screen, key);
		top->message_ends_ns = 0;
	}
	return true;
}

/* The trace, and with it the overhead limit, must not wait for the terminal. */
static void draw_if_ready(struct top *top)
{
	if (top->needs_drawing && terminal_is_ready()) {
		screen_draw(&top->screen);
		top->needs_drawing = false;
	}
}

bool top_turn(void *context, struct trace *trace)
{
	struct top *top = context;
	const uint64_t now_ns = clock_now_ns();

	if (!take_keys(top))
		return false;
	if (!top->screen.is_paused)
		refresh_figures(top, trace, now_ns);
	refresh_message(top, now_ns);
	draw_if_ready(top);
	return true;
}

static void show_final_figures(struct screen *screen, const struct profile *profile)
{
	struct view *view = NULL;

	error_free(view_new(profile, NULL, &view));
	screen->list = site_list_replace(screen->list, site_list_new(view, screen->list->metric));
	gauges_update(&screen->gauges, profile);
	screen->has_stacks = profile->has_stacks;
	screen->is_paused = false;
	g_clear_pointer(&screen->message, g_free);
}

bool top_show_end(void *context, const struct profile *profile, const char *message)
{
	struct top *top = context;

	if (!top->screen.end_message) {
		show_final_figures(&top->screen, profile);
		top->screen.end_message = message;
		top->needs_drawing = true;
	}
	if (!take_keys(top))
		return false;
	draw_if_ready(top);
	return true;
}
