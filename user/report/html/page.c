#include "report/html/page.h"

#include <stdlib.h>

#include "base/deflate.h"
#include "base/embed.h"
#include "base/text.h"

#define DATA_MARK "@DATA@"
#define PACKING_LEVEL 4

EMBED(page_template, "user/report/html/page/page.html");
EMBED(page_style, "user/report/html/page/page.css");
EMBED(page_script, "page.js");

/* The page's policy lets only this script run. */
static char *script_hash(void)
{
	g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
	guint8 digest[32];
	gsize size = sizeof(digest);

	g_checksum_update(checksum, (const guchar *)page_script, -1);
	g_checksum_get_digest(checksum, digest, &size);
	return g_base64_encode(digest, size);
}

/* In JSON a '<' can only be within a string, where it could end the element that holds the data. */
static ssize_t write_without_markup(void *out, const char *bytes, size_t size)
{
	const char *const end = bytes + size;

	for (const char *bracket; (bracket = memchr(bytes, '<', end - bytes));
	     bytes = bracket + 1) {
		fwrite(bytes, 1, bracket - bytes, out);
		fputs("\\u003c", out);
	}
	fwrite(bytes, 1, end - bytes, out);
	return size;
}

static void write_metrics(struct json_writer *json, const struct profile *profile,
			  enum metric chosen)
{
	json_text(json, "metric", metric_specs[chosen].name);
	json_begin_array(json, "metrics");
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
		json_begin_object(json, NULL);
		json_text(json, "name", metric_specs[metric].name);
		json_text(json, "title", metric_title(profile, metric));
		json_flag(json, "is_bytes", metric_specs[metric].is_bytes);
		json_end_object(json);
	}
	json_end_array(json);
}

void page_begin(struct page *page, const struct profile *profile, enum metric metric, FILE *out)
{
	g_autoptr(GString) text = g_string_new(page_template);
	g_autofree char *hash = script_hash();

	g_string_replace(text, "@SCRIPT_HASH@", hash, 1);
	g_string_replace(text, "@STYLE@", page_style, 1);
	g_string_replace(text, "@SCRIPT@", page_script, 1);

	const char *mark = strstr(text->str, DATA_MARK);

	fwrite(text->str, 1, mark - text->str, out);
	*page = (struct page){
		.json.out = fopencookie(out, "w",
					(cookie_io_functions_t){ .write = write_without_markup }),
		.stacks = stack_index_new(),
		.out = out,
		.tail = g_strdup(mark + strlen(DATA_MARK)),
	};
	json_begin_object(&page->json, NULL);
	json_flag(&page->json, "is_scan", profile->engine == ENGINE_SCAN);
	write_metrics(&page->json, profile, metric);
}

void page_begin_packed(struct page *page)
{
	page->packing.outer = page->json;
	page->json = (struct json_writer){ .out = open_memstream(&page->packing.text,
								 &page->packing.size) };
}

void page_end_packed(struct page *page, const char *key)
{
	fclose(page->json.out);
	page->json = page->packing.outer;

	g_autoptr(GByteArray) packed =
		deflate_bytes(page->packing.text, page->packing.size, PACKING_LEVEL);
	g_autofree char *base64 = g_base64_encode(packed->data, packed->len);

	json_text(&page->json, key, base64);
	free(page->packing.text);
}

void page_text(struct page *page, const char *key, const char *text)
{
	if (!text)
		return;

	g_autofree char *printable = text_printable(text);

	json_text(&page->json, key, printable);
}

void page_stack(struct page *page, const char *key, const struct view_stack *stack)
{
	/* With a frame to stand for it, its share of the flame graph is a box and not a gap. */
	static const struct frame nowhere;
	static const struct view_frame frame = { .source = &nowhere,
						 .name = "(no stack)",
						 .is_wrapper = true };
	static const struct view_stack no_stack = { .frame = &frame };

	json_figure(&page->json, key, stack_index_add(page->stacks, stack ?: &no_stack));
}

static void write_stack_column(struct page *page, const char *key, GArray *sites, size_t offset)
{
	const size_t size = g_array_get_element_size(sites);

	json_begin_array(&page->json, key);
	for (size_t i = 0; i < sites->len; i++)
		page_stack(
			page, NULL,
			G_STRUCT_MEMBER(const struct view_stack *, sites->data + i * size, offset));
	json_end_array(&page->json);
}

void page_call_columns(struct page *page, GArray *sites, size_t call_offset)
{
	write_stack_column(page, "stack", sites, call_offset + offsetof(struct view_call, stack));
	write_stack_column(page, "culprit", sites,
			   call_offset + offsetof(struct view_call, culprit));
}

void page_findings(struct page *page, GArray *findings)
{
	static const char *const kinds[] = {
		[FINDING_FACT] = "fact", [FINDING_ADVICE] = "advice", [FINDING_WARNING] = "warning"
	};
	static const char *const roles[] = {
		[ROLE_VERDICT] = "verdict", [ROLE_NEXT] = "next",    [ROLE_TRUST] = "trust",
		[ROLE_DETAIL] = "detail",   [ROLE_EXTRA] = "detail", [ROLE_MEMORY] = "memory",
		[ROLE_NOTE] = "note",
	};
	struct json_writer *json = &page->json;

	json_begin_array(json, "findings");
	FOR_EACH(const struct finding, finding, findings) {
		json_begin_object(json, NULL);
		json_text(json, "kind", kinds[finding->kind]);
		json_text(json, "role", roles[finding->role]);
		json_text(json, "text", finding->text);
		json_figure(json, "site", finding->site);
		json_text(json, "metric", metric_specs[finding->metric].name);
		json_end_object(json);
	}
	json_end_array(json);
	g_array_unref(findings);
}

static void write_frame(struct page *page, const struct view_frame *frame)
{
	struct json_writer *json = &page->json;

	json_begin_object(json, NULL);
	json_text(json, "name", frame->name);
	page_text(page, "function", frame->source->function);
	page_text(page, "place", frame->place);
	page_text(page, "file", frame->source->file);
	page_text(page, "module", frame->module ? frame->module->path : NULL);
	if (frame->is_inlined)
		json_flag(json, "is_inlined", true);
	if (frame->is_wrapper)
		json_flag(json, "is_wrapper", true);
	json_end_object(json);
}

/* Only the stacks and frames that the data refers to, so what a filter hid is not in the page. */
static void write_stacks(struct page *page)
{
	struct json_writer *json = &page->json;
	const GArray *links = page->stacks->links;
	g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
	g_autoptr(GPtrArray) frames = g_ptr_array_new();

	json_begin_object(json, "stacks");
	/* Mostly 1, and so far shorter than the caller's number. */
	json_begin_array(json, "back_to_caller");
	for (guint i = 0; i < links->len; i++)
		json_figure(json, NULL, i - g_array_index(links, struct indexed_link, i).caller);
	json_end_array(json);

	json_begin_array(json, "frame");
	FOR_EACH(const struct indexed_link, link, links) {
		void *number = NULL;

		if (link->frame &&
		    !g_hash_table_lookup_extended(numbers, link->frame, NULL, &number)) {
			number = GUINT_TO_POINTER(frames->len);
			g_hash_table_insert(numbers, (void *)link->frame, number);
			g_ptr_array_add(frames, (void *)link->frame);
		}
		json_figure(json, NULL, GPOINTER_TO_UINT(number));
	}
	json_end_array(json);

	json_begin_array(json, "frames");
	for (guint i = 0; i < frames->len; i++)
		write_frame(page, frames->pdata[i]);
	json_end_array(json);
	json_end_object(json);
}

void page_end(struct page *page)
{
	write_stacks(page);
	json_end_object(&page->json);
	fclose(page->json.out);
	fputs(page->tail, page->out);
	g_free(page->tail);
	stack_index_free(page->stacks);
}
