#include "report/export/formats.h"

#include "profile/names.h"
#include "profile/schema.h"
#include "report/export/json_frames.h"
#include "report/view/notices.h"
#include "report/view/tree_footprint.h"

#define JSON_VERSION 1
/* Down to one line for each site, thread and sample. */
#define INDENT_DEPTH 4

struct json_report {
	struct json_writer *json;
	const struct view *view; /* NULL to leave out what has stacks */
	struct json_frames *frames;
};

static void write_field(struct json_report *report, const struct field *field, const void *record);

/* Leaves out the field named `exception`, which may be NULL. */
static void write_members(struct json_report *report, const struct field *fields,
			  const void *record, const char *exception)
{
	for (; fields->name; fields++)
		if (!exception || !g_str_equal(fields->name, exception))
			write_field(report, fields, record);
}

static void write_array(struct json_report *report, const struct field *field, GArray *array)
{
	const struct field *stack = field_find(field->members, "stack");
	struct view_call call;

	if (stack && !report->view)
		return;
	json_begin_array(report->json, field->name);
	for (size_t i = 0; i < array->len; i++) {
		const void *element = array->data + i * g_array_get_element_size(array);

		if (stack && !view_resolve(report->view, field_get(stack, element), &call))
			continue;
		json_begin_object(report->json, NULL);
		write_members(report, field->members, element, NULL);
		if (stack)
			json_call(report->json, report->frames, &call);
		json_end_object(report->json);
	}
	json_end_array(report->json);
}

static void write_average(struct json_writer *json, const struct spread *spread,
			  const struct region *region)
{
	char text[G_ASCII_DTOSTR_BUF_SIZE];

	json_raw(json, "average",
		 spread->sum == UNMEASURED
			 ? "null"
			 : g_ascii_formatd(text, sizeof(text), "%.15g",
					   (double)spread->sum / MAX(region->passes, 1)));
}

static void write_field(struct json_report *report, const struct field *field, const void *record)
{
	struct json_writer *json = report->json;
	const void *cell = field_in(field, record);
	const uint64_t value = field->type <= FIELD_ENUM ? field_get(field, record) : 0;
	g_autofree char *chars = field->type == FIELD_CHARS ? g_strndup(cell, field->size) : NULL;

	switch (field->type) {
	case FIELD_FIGURE:
	case FIELD_NUMBER:
	case FIELD_INDEX:
		json_figure(json, field->name, value);
		break;
	case FIELD_TIME:
		json_seconds(json, field->name, value);
		break;
	case FIELD_SIGNED:
		json_signed(json, field->name, value);
		break;
	case FIELD_STACK: /* written as frames, by whoever resolved it */
		break;
	case FIELD_FLAG:
		json_flag(json, field->name, value);
		break;
	case FIELD_ENUM:
		json_text(json, field->name, field->word(value));
		break;
	case FIELD_TEXT:
	case FIELD_OPTIONAL_TEXT:
	case FIELD_CHARS:
		json_text(json, field->name, chars ?: *(const char *const *)cell);
		break;
	case FIELD_HISTOGRAM:
		json_histogram(json, field->name, cell);
		break;
	case FIELD_STRUCT:
		if (field->members == scan_fields &&
		    !is_measured(((const struct scan_summary *)cell)->unsure_blocks)) {
			json_raw(json, field->name, "null");
			break;
		}
		json_begin_object(json, field->name);
		write_members(report, field->members, cell, NULL);
		if (field->members == spread_fields)
			write_average(json, cell, record);
		json_end_object(json);
		break;
	case FIELD_ARRAY:
		write_array(report, field, *(GArray *const *)cell);
		break;
	}
}

static void write_site_sum(struct json_writer *json, const char *key, const struct site_sum *sum)
{
	if (!sum->sites)
		return;
	json_begin_object(json, key);
	json_figure(json, "sites", sum->sites);
	json_figure(json, "live_blocks", sum->live_blocks);
	json_figure(json, "lost_blocks", sum->lost_blocks);
	for (enum metric metric = 0; metric < METRIC_COUNT; metric++)
		json_figure(json, metric_specs[metric].name, sum->of[metric]);
	json_end_object(json);
}

static void write_traced_process(struct json_report *report, const struct view_process *process)
{
	struct json_writer *json = report->json;
	const struct profile *profile = report->view->profile;
	const struct process written = process_as_written(process->process);

	write_members(report, process_fields, &written, "sites");
	write_site_sum(json, "hidden", &process->hidden);
	write_site_sum(json, "suppressed", &process->suppressed);
	json_begin_array(json, "sites");
	FOR_EACH(const struct view_site, site, process->sites) {
		json_begin_object(json, NULL);
		view_progress(report->view, process, site);
		json_figure(json, "number", site->number);
		if ((profile->has_stacks && profile->engine != ENGINE_SCAN) ||
		    site->figures->trend != TREND_UNKNOWN)
			json_flag(json, "growing", site->figures->trend == TREND_GROWING);
		else
			json_figure(json, "growing", UNMEASURED);
		write_members(report, site_fields, site->figures, NULL);
		json_call(report->json, report->frames, &site->call);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_explained_process(struct json_report *report, const struct process *process)
{
	static const char *const names[] = { "pid", "command", "allocator", "memory",
					     "footprint_growth" };

	json_begin_object(report->json, NULL);
	for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
		write_field(report, field_find(process_fields, names[i]), process);
	json_end_object(report->json);
}

static void write_tree(struct json_writer *json, const struct view *view)
{
	const struct tree_footprint tree = view_tree_footprint(view);

	json_begin_object(json, "tree");
	json_figure(json, "processes", tree.processes);
	json_figure(json, "rss_bytes", figure_or(tree.rss_bytes, UNMEASURED));
	json_figure(json, "pss_bytes", figure_or(tree.pss_bytes, UNMEASURED));
	json_figure(json, "private_bytes", figure_or(tree.private_bytes, UNMEASURED));
	json_end_object(json);
}

/* The heaps of descendants are not read, so those stand apart from the process itself. */
static void write_explained_processes(struct json_report *report, const GPtrArray *processes)
{
	json_begin_array(report->json, "processes");
	if (processes->len)
		write_explained_process(report, processes->pdata[0]);
	json_end_array(report->json);
	json_begin_array(report->json, "descendants");
	for (guint i = 1; i < processes->len; i++)
		write_explained_process(report, processes->pdata[i]);
	json_end_array(report->json);
}

static void write_traced_processes(struct json_report *report)
{
	json_begin_array(report->json, "processes");
	FOR_EACH(const struct view_process, process, report->view->processes) {
		json_begin_object(report->json, NULL);
		write_traced_process(report, process);
		json_end_object(report->json);
	}
	json_end_array(report->json);
}

static void write_trust(struct json_writer *json, const struct view *view)
{
	const struct profile *profile = view->profile;
	g_autoptr(GPtrArray) notices = view_notices(view);

	json_flag(json, "complete", profile_is_complete(profile));
	json_flag(json, "estimated", profile_is_estimated(profile));
	json_begin_object(json, "losses");
	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		if (profile->losses[loss])
			json_figure(json, loss_words[loss].key, profile->losses[loss]);
	json_end_object(json);
	json_begin_array(json, "notices");
	for (guint i = 0; i < notices->len; i++)
		json_text(json, NULL, notices->pdata[i]);
	json_end_array(json);
}

void json_process_figures(struct json_writer *json, const struct process *process)
{
	const struct process written = process_as_written(process);

	write_members(&(struct json_report){ .json = json }, process_fields, &written, NULL);
}

void json_report_write(const struct view *view, FILE *out)
{
	const struct profile *profile = view->profile;
	const bool is_trace = profile->engine != ENGINE_NONE;
	AUTO(json_frames) *frames = json_frames_new(view);
	struct json_writer json = { .out = out, .indent_depth = INDENT_DEPTH };
	struct json_report report = { &json, view, frames };

	json_begin_object(&json, NULL);
	json_figure(&json, "version", JSON_VERSION);
	if (is_trace)
		write_members(&report, profile_fields, profile, "stacks");
	else
		json_text(&json, "engine", engine_name(profile->engine));
	write_trust(&json, view);
	write_tree(&json, view);
	if (is_trace)
		write_traced_processes(&report);
	else
		write_explained_processes(&report, profile->processes);
	json_end_object(&json);
}
