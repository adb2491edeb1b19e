#include "report/text/text.h"

#include "profile/names.h"
#include "report/findings/footprint.h"
#include "report/text/sections.h"

/* A list such as "12 MiB trimmable, 3 MiB pinned", without what is 0 or unmeasured. */
static void append_amount(GString *list, struct figure bytes, const char *what)
{
	if (figure_or_zero(bytes))
		g_string_append_printf(list, "%s%s %s", list->len ? ", " : "",
				       format_measured_size(bytes).text, what);
}

/* Empties the note, which may be reused. */
static void print_part(const struct printer *printer, const struct memory_reading *memory,
		       struct figure bytes, const char *name, GString *note)
{
	if (is_measured(bytes) && (figure_or_zero(bytes) || note->len))
		fprintf(printer->out, "  %9s %4s  %s%s%s\n", format_measured_size(bytes).text,
			format_share(figure_or_zero(bytes), figure_or_zero(memory->rss_bytes)).text,
			name, note->len ? ": " : "", note->str);
	g_string_truncate(note, 0);
}

static void print_ledger(const struct printer *printer, const struct memory_reading *memory)
{
	const struct ledger *ledger = &memory->ledger;
	g_autoptr(GString) note = g_string_new(NULL);

	print_part(printer, memory, ledger->heap_in_use, "heap in use", note);
	append_amount(note, memory->heap_free_parts.trimmable, "trimmable");
	append_amount(note, memory->heap_free_parts.arena_tops, "at the tops of arenas");
	append_amount(note, memory->heap_free_parts.pinned, "pinned");
	print_part(printer, memory, ledger->heap_free, "heap free", note);
	if (!is_measured(ledger->heap_free))
		append_amount(note, memory->heap_resident_bytes, "of it is heap");
	print_part(printer, memory, ledger->anonymous,
		   !is_measured(ledger->heap_free) ? "anonymous, with the heap" : "other anonymous",
		   note);
	append_amount(note, memory->unjoined_stack_bytes, "of threads that ended unjoined");
	print_part(printer, memory, ledger->stacks, "stacks", note);
	print_part(printer, memory, ledger->files, "files", note);
	if (figure_or_zero(memory->shared_file_bytes) >= MIB)
		append_amount(note, memory->shared_file_bytes, "of it is files");
	append_amount(note, memory->tracer_bytes, "of it is heaptap's own");
	print_part(printer, memory, ledger->shared, "shared", note);
}

static void print_mallinfo(const struct printer *printer, const struct memory_reading *memory)
{
	const struct mallinfo_figures *mallinfo = &memory->mallinfo;
	const struct {
		const char *name;
		struct figure bytes;
	} figures[] = {
		{ "arena", mallinfo->arena },
		{ "uordblks", mallinfo->uordblks },
		{ "fordblks", mallinfo->fordblks },
		{ "hblkhd", mallinfo->hblkhd },
	};

	if (!is_measured(mallinfo->arena))
		return;
	fprintf(printer->out,
		"  mallinfo%s:", memory->mallinfo_from_program ? ", from the program" : "");
	for (size_t i = 0; i < G_N_ELEMENTS(figures); i++)
		fprintf(printer->out, "%s %s %s", i ? "," : "", figures[i].name,
			format_measured_size(figures[i].bytes).text);
	if (is_measured(memory->arenas))
		fprintf(printer->out, "; %s",
			count_of(figure_or_zero(memory->arenas), "arena").text);
	fputc('\n', printer->out);
}

static void print_reading(const struct printer *printer, const struct process *process,
			  const char *title)
{
	const struct memory_reading *memory = &process->memory;
	g_autoptr(GString) summary = g_string_new(format_measured_size(memory->rss_bytes).text);

	append_amount(summary, memory->peak_rss_bytes, "at its peak");
	append_amount(summary, memory->huge_page_bytes, "in huge pages");
	append_amount(summary, memory->swap_bytes, "more in swap");
	append_amount(summary, memory->hugetlb_bytes, "more in hugetlb pages");
	if (figure_or(memory->time_ns, process->end_ns) < process->end_ns)
		g_string_append_printf(
			summary, "; last read %s before the end",
			format_duration(process->end_ns - figure_or_zero(memory->time_ns)).text);
	print_heading(printer, title, "%s%s", summary->str,
		      memory->exact || memory->heap_obstacle ? "" : " (the split is approximate)");
	print_ledger(printer, memory);
	print_sharing(printer, memory);
	print_mallinfo(printer, memory);
}

void print_rss(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;
	g_autofree char *title = g_strconcat(
		"RSS ", process_reading_is_stale(process) ? "WHEN LAST SPLIT" : end_title(process),
		NULL);

	if (is_measured(process->memory.ledger.files))
		print_reading(printer, process, title);
}

void print_given_back(const struct printer *printer, const struct view_process *shown)
{
	const struct process *process = shown->process;

	if (figure_or_zero(process->given_back_bytes))
		print_heading(printer, "GIVEN BACK",
			      "the allocator returned %s to the kernel, in %s",
			      format_measured_size(process->given_back_bytes).text,
			      count_of(figure_or_zero(process->given_back_calls), "call").text);
}

void text_write_explanation(const struct view *view, FILE *out)
{
	const struct printer printer = { out, style_for(out), view, DEFAULT_ROWS };
	const struct view_process *shown = &g_array_index(view->processes, struct view_process, 0);
	const struct process *process = shown->process;
	g_autofree char *name = text_printable(process->name);
	g_autoptr(GArray) findings = findings_about_explained(view, process);

	fprintf(out, "%s%s (pid %d", printer.style.bold, name, process->pid);
	if (process->allocator != ALLOCATOR_NONE)
		fprintf(out, ", %s", allocator_name(process->allocator));
	fprintf(out, ")%s\n", printer.style.reset);
	print_answers(&printer, findings);
	print_paragraph(&printer, findings, ROLE_DETAIL);
	print_reading(&printer, process, "RSS");
	print_large_mappings(&printer, shown);
	print_descriptors(&printer, shown);
	print_limit(&printer, shown);
	print_descendants(&printer, view->profile);
	print_notes(&printer, findings);
}
