#include "top/screen.h"

#include <curses.h>

#include "report/view/label.h"
#include "report/view/phrases.h"
#include "top/terminal.h"

enum {
	GAUGE_ROWS = 6,
	SIZE_ROWS = SIZE_CLASSES / 2,
	LEAST_LIST_ROWS = 6,
	FIGURE_WIDTH = 11,
	LEAST_LABEL_WIDTH = 44,
};

const enum metric screen_columns[SCREEN_COLUMNS] = {
	METRIC_LIVE_BYTES,    METRIC_ALLOCATIONS, METRIC_ALLOCATED_BYTES,
	METRIC_BYTES_AT_PEAK, METRIC_TEMPORARY,
};

static const char *const column_titles[METRIC_COUNT] = {
	[METRIC_LIVE_BYTES] = "LIVE",		[METRIC_ALLOCATIONS] = "ALLOCS",
	[METRIC_ALLOCATED_BYTES] = "ALLOCATED", [METRIC_BYTES_AT_PEAK] = "AT PEAK",
	[METRIC_TEMPORARY] = "TEMPORARY",
};

/* Puts the cursor at the start of a row. False from the last on, which is for the keys. */
static bool start_row(int row)
{
	return row < LINES - 1 && move(row, 0) == OK;
}

static void draw_bar(enum tint tint, uint64_t value, uint64_t full, int width)
{
	const int filled = value ? MAX(1, (int)((double)value / full * width)) : 0;

	for (int i = 0; i < width; i++)
		terminal_print(COLOR_PAIR(tint), "%c", i < filled ? '|' : ' ');
}

static void draw_title(const struct screen *screen)
{
	const struct gauges *gauges = &screen->gauges;

	terminal_print(A_BOLD, "%s", screen->title);
	if (gauges->processes > 1)
		terminal_print(A_NORMAL, ", %s", count_of(gauges->processes, "process").text);
	terminal_print(A_NORMAL, ", traced for %s  ", format_duration(gauges->time_ns).text);
	if (screen->is_paused)
		terminal_print(A_REVERSE, " PAUSED ");
	if (!gauges->is_complete)
		terminal_print(A_BOLD | COLOR_PAIR(TINT_ALERT), " counts incomplete");
	if (screen->list->view && profile_is_estimated(screen->list->view->profile))
		terminal_print(A_NORMAL, " sites are estimates");
}

static void draw_rate(const char *name, uint64_t calls, uint64_t bytes, uint64_t total)
{
	terminal_print(A_NORMAL, "%-11s", name);
	terminal_print(A_BOLD, "%10s/s %10s/s", format_count(calls).text, format_size(bytes).text);
	terminal_print(A_NORMAL, "   %s in all", format_count(total).text);
}

static void draw_level(const char *name, enum tint tint, uint64_t bytes,
		       const struct gauges *gauges)
{
	terminal_print(A_NORMAL, "%-11s", name);
	terminal_print(A_BOLD, "%12s ", format_size(bytes).text);
	draw_bar(tint, bytes, MAX(gauges->rss_bytes, gauges->totals.live_bytes), MAX(8, COLS - 68));
}

static void draw_gauges(const struct gauges *gauges)
{
	const struct totals *rates = &gauges->per_second;

	if (start_row(1))
		draw_rate("Allocations", rates->allocations, rates->allocated_bytes,
			  gauges->totals.allocations);
	if (start_row(2))
		draw_rate("Frees", rates->frees, rates->freed_bytes, gauges->totals.frees);
	if (start_row(3)) {
		draw_level("Live heap", TINT_HEAP, gauges->totals.live_bytes, gauges);
		terminal_print(A_NORMAL, " %s since attaching",
			       count_of(gauges->totals.live_blocks, "block").text);
	}
	if (!start_row(4))
		return;
	draw_level("RSS", TINT_RSS, gauges->rss_bytes, gauges);
	if (is_measured(gauges->heap_in_use_bytes) && is_measured(gauges->heap_free_bytes))
		terminal_print(A_NORMAL, " heap: %s in use, %s free",
			       format_measured_size(gauges->heap_in_use_bytes).text,
			       format_measured_size(gauges->heap_free_bytes).text);
}

static void draw_verdict(const struct view *view)
{
	const struct growth growth = view ? view_growth(view) : (struct growth){ 0 };

	terminal_print(A_NORMAL, "%-11s", "Growth");
	terminal_print(growth.trend == TREND_GROWING ? A_BOLD | COLOR_PAIR(TINT_ALERT) : A_BOLD,
		       "%s", growth_phrase(growth).text);
}

/* In two columns. */
static void draw_sizes(const struct gauges *gauges, int first_row)
{
	uint64_t largest = 0;

	for (int i = 0; i < SIZE_CLASSES; i++)
		largest = MAX(largest, gauges->sizes[i]);
	for (int i = 0; i < SIZE_CLASSES; i++) {
		const bool is_last = i == SIZE_CLASSES - 1;

		move(first_row + i % SIZE_ROWS, i / SIZE_ROWS * COLS / 2);
		terminal_print(A_NORMAL, "%-2s %-8s%12s ", is_last ? ">=" : "<",
			       format_size(SMALLEST_CLASS_LIMIT << 2 * (i - is_last)).text,
			       format_count(gauges->sizes[i]).text);
		draw_bar(TINT_SIZES, gauges->sizes[i], largest, COLS / 2 - 26);
	}
}

/* A narrow terminal keeps the first columns, and the one that the list is sorted by. */
static bool has_column(const struct site_list *list, int column)
{
	return screen_columns[column] == list->metric ||
	       (column + 1) * FIGURE_WIDTH + LEAST_LABEL_WIDTH <= COLS;
}

static void draw_headings(const struct site_list *list)
{
	for (int column = 0; column < SCREEN_COLUMNS; column++) {
		const enum metric metric = screen_columns[column];
		g_autofree char *title =
			g_strconcat(metric == list->metric ? "*" : "", column_titles[metric], NULL);

		if (has_column(list, column))
			terminal_print(A_REVERSE, "%*s", FIGURE_WIDTH, title);
	}
	terminal_print(A_REVERSE, "  %-*s", COLS, "SITE");
}

static void draw_site(const struct site_list *list, const struct listed_site *listed,
		      attr_t attributes)
{
	const struct site *figures = listed->site->figures;

	for (int column = 0; column < SCREEN_COLUMNS; column++) {
		const enum metric metric = screen_columns[column];

		if (has_column(list, column))
			terminal_print(
				attributes, "%*s", FIGURE_WIDTH,
				metric_format(metric,
					      figure_or(metric_value(metric, figures), UNMEASURED))
					.text);
	}
	terminal_print(attributes, "  ");
	if (list->view->processes->len > 1)
		terminal_print(attributes, "[%d] ", listed->process->pid);
	if (figures->trend == TREND_GROWING)
		terminal_print(attributes | COLOR_PAIR(TINT_ALERT), "GROWING %s/min ",
			       format_size(MAX(figures->growth_bytes_per_minute, 0)).text);

	g_autofree char *label = call_label(&listed->site->call, COLS - getcurx(stdscr) - 1);

	terminal_print(attributes, "%-*s", COLS, label);
}

static void draw_list(struct screen *screen, int row)
{
	const struct site_list *list = screen->list;
	const int selected = list->selected;

	if (start_row(row++))
		draw_headings(list);
	if (!list->sites->len && start_row(row))
		terminal_print(A_DIM, screen->has_stacks ? "No site yet." : "No stacks are taken.");
	screen->page_rows = MAX(1, LINES - 1 - row);
	screen->scroll = CLAMP(screen->scroll, selected - screen->page_rows + 1, selected);
	for (int i = screen->scroll; site_list_at(list, i) && start_row(row++); i++)
		draw_site(list, site_list_at(list, i),
			  i == selected ? A_BOLD | A_UNDERLINE : A_NORMAL);
}

static void draw_frame(const struct view_frame *frame)
{
	terminal_print(frame->is_wrapper ? A_DIM : A_BOLD, "  %s", frame->name);
	terminal_print(A_NORMAL, "  %s%s", frame->place ?: "",
		       frame->is_inlined ? " (inlined)" : "");
}

static void draw_stack(struct screen *screen, const struct listed_site *listed, int row)
{
	int depth = 0;

	if (start_row(row++))
		draw_headings(screen->list);
	if (start_row(row++))
		draw_site(screen->list, listed, A_NORMAL);
	row++;
	for (const struct view_stack *at = listed->site->call.stack; at; at = at->caller)
		depth++;
	screen->page_rows = MAX(1, LINES - 1 - row);
	screen->scroll = CLAMP(screen->scroll, 0, MAX(0, depth - screen->page_rows));
	depth = 0;
	for (const struct view_stack *at = listed->site->call.stack; at; at = at->caller)
		if (depth++ >= screen->scroll && start_row(row++))
			draw_frame(at->frame);
}

/* Breaks the text between words, and returns the row after it. */
static int draw_paragraph(const char *text, int row)
{
	g_auto(GStrv) words = g_strsplit(text, " ", -1);

	start_row(row);
	for (char **word = words; *word; word++) {
		if (getcurx(stdscr) + (int)strlen(*word) >= COLS - 1 && !start_row(++row))
			break;
		terminal_print(A_BOLD | COLOR_PAIR(TINT_ALERT), "%s ", *word);
	}
	return row + 1;
}

static void draw_keys(const struct screen *screen)
{
	const char *const keys[][2] = {
		{ "q", "quit" },
		{ "Enter", screen->shows_stack ? "back" : "stack" },
		{ "Up/Down", screen->shows_stack ? "scroll" : "select" },
		{ "Left/Right", "sort" },
		{ "p", screen->is_paused ? "resume" : "pause" },
		{ "s", "save" },
	};
	/* The last two keys need a trace that goes on. */
	const size_t count = G_N_ELEMENTS(keys) - (screen->end_message ? 2 : 0);

	move(LINES - 1, 0);
	if (screen->message)
		terminal_print(A_BOLD, "%s", screen->message);
	for (size_t i = 0; i < count && !screen->message; i++) {
		terminal_print(A_BOLD, "%s", keys[i][0]);
		terminal_print(A_NORMAL, " %s  ", keys[i][1]);
	}
}

void screen_draw(struct screen *screen)
{
	const struct listed_site *selected = site_list_at(screen->list, screen->list->selected);
	const bool shows_stack = screen->shows_stack && selected;
	int row = GAUGE_ROWS + 1;

	erase();
	if (start_row(0))
		draw_title(screen);
	draw_gauges(&screen->gauges);
	if (start_row(GAUGE_ROWS - 1))
		draw_verdict(screen->list->view);
	if (screen->end_message) {
		row = draw_paragraph(screen->end_message, row) + 1;
	} else if (!shows_stack && LINES > row + SIZE_ROWS + LEAST_LIST_ROWS) {
		draw_sizes(&screen->gauges, row);
		row += SIZE_ROWS + 1;
	}
	if (shows_stack)
		draw_stack(screen, selected, row);
	else
		draw_list(screen, row);
	draw_keys(screen);
	refresh();
}
