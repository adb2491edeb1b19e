#include "report/formats.h"

#include <inttypes.h>

#include "base/text.h"

/* A semicolon would split the name into two frames. */
static char *folded_name(const char *name)
{
	return g_strdelimit(text_printable(name), ";", ':');
}

struct folder {
	FILE *out;
	GPtrArray *names; /* by frame index, made on first use */
	GPtrArray *path;
	GString *line;
};

static const char *frame_name(struct folder *folder, const struct view_frame *frame)
{
	void **name = &folder->names->pdata[frame->index];

	if (!*name)
		*name = folded_name(frame->source->function ?: frame->name);
	return *name;
}

static void write_stack(struct folder *folder, const char *root, const struct view_stack *stack,
			uint64_t value)
{
	GString *line = g_string_assign(folder->line, root);

	g_ptr_array_set_size(folder->path, 0);
	for (; stack; stack = stack->caller)
		g_ptr_array_add(folder->path, (void *)frame_name(folder, stack->frame));
	if (!folder->path->len)
		g_ptr_array_add(folder->path, "(no stack)");
	for (guint i = folder->path->len; i--;)
		g_string_append_c(g_string_append(line, folder->path->pdata[i]), i ? ';' : ' ');
	fprintf(folder->out, "%s%" PRIu64 "\n", line->str, value);
}

void folded_write(const struct view *view, FILE *out)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GPtrArray) path = g_ptr_array_new();
	g_autoptr(GString) line = g_string_new(NULL);
	struct folder folder = { out, names, path, line };

	g_ptr_array_set_size(names, view->frames->len);
	FOR_EACH(const struct view_process, process, view->processes) {
		g_autofree char *name = folded_name(process->process->name);
		g_autofree char *root = g_strconcat(name, ";", NULL);

		FOR_EACH(const struct view_site, site, process->sites) {
			const uint64_t value =
				figure_or_zero(metric_value(view->metric, site->figures));

			view_progress(view, process, site);
			if (value)
				write_stack(&folder, view->processes->len > 1 ? root : "",
					    site->call.stack, value);
		}
	}
}
