#include "report/export/formats.h"

#include <inttypes.h>

#include "base/text.h"

/* Ends in a semicolon. A semicolon within the name would split the frame in two. */
static char *folded_name(const char *name)
{
	g_autofree char *printable = g_strdelimit(text_printable(name), ";", ':');

	return g_strconcat(printable, ";", NULL);
}

struct name {
	const char *text; /* NULL until needed */
	size_t length;
};

struct folder {
	FILE *out;
	struct name *names; /* by frame index */
	GStringChunk *texts;
	GString *line;
};

static struct name name_of(struct folder *folder, const struct view_frame *frame)
{
	struct name *name = &folder->names[frame->index];

	if (!name->text) {
		g_autofree char *text = folded_name(frame->source->function ?: frame->name);

		*name = (struct name){ g_string_chunk_insert_const(folder->texts, text),
				       strlen(text) };
	}
	return *name;
}

/* A stack runs outwards and a line inwards, so the line is filled from its end. */
static void write_stack(struct folder *folder, const struct view_stack *stack)
{
	size_t length = 0;

	for (const struct view_stack *at = stack; at; at = at->caller)
		length += name_of(folder, at->frame).length;

	char *start = g_string_set_size(folder->line, length)->str + length;

	for (const struct view_stack *at = stack; at; at = at->caller) {
		const struct name name = folder->names[at->frame->index];

		start = memcpy(start - name.length, name.text, name.length);
	}
	if (stack)
		fwrite_unlocked(start, 1, length - strlen(";"), folder->out);
	else
		fputs("(no stack)", folder->out);
}

void folded_write(const struct view *view, FILE *out)
{
	g_autofree struct name *names = g_new0(struct name, view->frames->len);
	g_autoptr(GStringChunk) texts = g_string_chunk_new(16384);
	g_autoptr(GString) line = g_string_new(NULL);
	struct folder folder = { out, names, texts, line };

	FOR_EACH(const struct view_process, process, view->processes) {
		g_autofree char *root = folded_name(process->process->name);

		FOR_EACH(const struct view_site, site, process->sites) {
			const uint64_t value =
				figure_or_zero(metric_value(view->metric, site->figures));

			view_progress(view, process, site);
			if (!value)
				continue;
			fputs(view->processes->len > 1 ? root : "", out);
			write_stack(&folder, site->call.stack);
			fprintf(out, " %" PRIu64 "\n", value);
		}
	}
}
