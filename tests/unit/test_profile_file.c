#include "unit.h"

#include <zlib.h>

#include "profile/decode.h"
#include "profile/encoding.h"
#include "profile/file.h"
#include "profile/notices.h"
#include "report/export/formats.h"
#include "report/html/html.h"
#include "report/text/text.h"

#define STACK_NODES 12
#define MUTATIONS 4000

struct filler {
	GRand *random;
	struct profile *profile;
};

static uint32_t below(GRand *random, uint32_t limit)
{
	return g_rand_int_range(random, 0, limit);
}

/* Of every magnitude, and often one of the extremes. */
static uint64_t any_figure(GRand *random)
{
	const uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
	const uint64_t choices[] = {
		0, UNMEASURED, UNMEASURED_SIGNED, bits, bits >> below(random, 64), bits >> 54
	};

	return choices[below(random, G_N_ELEMENTS(choices))];
}

static const char *any_text(const struct filler *filler)
{
	static const char *const texts[] = { "",	   "main",	  "xmalloc",
					     "a::b<c>(d)", "\x1b\xff;\"", "/lib/python3" };

	return profile_string(filler->profile, texts[below(filler->random, G_N_ELEMENTS(texts))]);
}

static void fill(const struct filler *filler, const struct field *fields, void *record);

static void fill_field(const struct filler *filler, const struct field *field, void *record)
{
	GRand *random = filler->random;
	void *cell = field_in(field, record);

	if (field->type == FIELD_STACK) {
		field_set(field, record, below(random, STACK_NODES));
	} else if (field->type == FIELD_FLAG) {
		field_set(field, record, g_rand_boolean(random));
	} else if (field->type == FIELD_ENUM) {
		const unsigned value = below(random, 8);

		field_set(field, record, field->word(value) ? value : 0);
	} else if (field->type < FIELD_ENUM) {
		field_set(field, record, any_figure(random));
	} else if (field->type == FIELD_CHARS) {
		g_strlcpy(cell, any_text(filler), field->size);
	} else if (field->type == FIELD_HISTOGRAM) {
		for (uint32_t bins = below(random, 20); bins; bins--)
			histogram_add(cell, below(random, SIZE_BINS), any_figure(random));
	} else if (field->type == FIELD_STRUCT) {
		fill(filler, field->members, cell);
	} else if (field->type == FIELD_ARRAY) {
		const struct rows rows =
			rows_of_array(g_array_set_size(*(GArray **)cell, 1 + below(random, 12)));

		for (size_t i = 0; i < rows.count; i++)
			fill(filler, field->members, row_at(rows, i));
	} else if (field->type == FIELD_TEXT || !below(random, 3)) {
		*(const char **)cell = any_text(filler);
	}
}

static void fill(const struct filler *filler, const struct field *fields, void *record)
{
	for (; fields->name; fields++)
		fill_field(filler, fields, record);
}

static void link_stacks(GRand *random, const struct stacks *stacks)
{
	FOR_EACH(struct location, location, stacks->locations) {
		location->module =
			below(random, 4) ? below(random, stacks->modules->len) : NO_MODULE;
		location->first_frame = below(random, stacks->frames->len);
		location->frame_count =
			1 + below(random, stacks->frames->len - location->first_frame);
	}
	g_array_set_size(stacks->nodes, STACK_NODES);
	for (stack_id id = NO_STACK + 1; id < STACK_NODES; id++)
		g_array_index(stacks->nodes, struct stack_node, id) =
			(struct stack_node){ below(random, id),
					     below(random, stacks->locations->len) };
}

/* Valid, but with any value in every field. */
static struct profile *any_profile(GRand *random)
{
	struct profile *profile = profile_new();
	const struct filler filler = { random, profile };

	fill(&filler, profile_fields, profile);
	link_stacks(random, &profile->stacks);
	profile->losses[below(random, LOSS_COUNT)] = any_figure(random);
	notice_add(profile, below(random, NOTICE_KINDS), any_text(&filler), below(random, 1000));
	for (uint32_t count = below(random, 5); count; count--) {
		struct process *process = profile_add_process(profile);

		fill(&filler, process_fields, process);
		if (process->untraced_reason)
			process->totals = ZERO_TOTALS;
		FOR_EACH(struct region_site, site, process->region_sites)
			site->region %= process->regions->len;
	}
	return profile;
}

static GByteArray *body_of(const struct profile *profile)
{
	g_autofree char *file = NULL;
	size_t size;
	FILE *stream = open_memstream(&file, &size);

	profile_write(profile, stream);
	fclose(stream);

	const struct file_header *header = (const void *)file;
	uLongf body_bytes = GUINT64_FROM_LE(header->body_bytes);
	GByteArray *body = g_byte_array_set_size(g_byte_array_new(), body_bytes);

	assert_int_equal(uncompress(body->data, &body_bytes, (const Bytef *)(header + 1),
				    size - sizeof(*header)),
			 Z_OK);
	return body;
}

static char *written_as(void (*write)(const struct view *, FILE *), const struct profile *profile,
			const struct view_options *options)
{
	AUTO(view) *view = NULL;
	char *text = NULL;
	size_t size;

	if (failed(view_new(profile, options, &view)))
		return NULL;

	FILE *stream = open_memstream(&text, &size);

	write(view, stream);
	fclose(stream);
	return text;
}

static void write_every_format(const struct profile *profile)
{
	void (*const writers[])(const struct view *, FILE *) = {
		json_report_write, html_write, pprof_write, folded_write, art_write,
	};
	const struct view_options text_options[] = {
		VIEW_OPTIONS_DEFAULT,
		{ .metric = METRIC_NOT_CHOSEN, .site = 1 },
		{ .metric = METRIC_TEMPORARY, .top = 1 },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(writers); i++)
		free(written_as(writers[i], profile, NULL));
	for (size_t i = 0; i < G_N_ELEMENTS(text_options); i++) {
		g_autofree char *text = written_as(text_write, profile, &text_options[i]);

		assert_true(!text || (g_utf8_validate(text, -1, NULL) && !strchr(text, '\x1b')));
	}
}

static void every_field_survives_the_file_and_a_copy(void **state G_GNUC_UNUSED)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);

	for (int round = 0; round < 200; round++) {
		AUTO(profile) *profile = any_profile(random);
		AUTO(profile) *loaded = NULL;
		g_autoptr(GByteArray) body = body_of(profile);

		assert_no_error(profile_decode(body->data, body->len, GIB, &loaded));
		for (guint i = 0; i < loaded->processes->len; i++) {
			profile_copy_process(loaded, loaded->processes->pdata[0]);
			g_ptr_array_remove_index(loaded->processes, 0);
		}

		g_autofree char *before = written_as(json_report_write, profile, NULL);
		g_autofree char *after = written_as(json_report_write, loaded, NULL);

		assert_string_equal(after, before);
		write_every_format(loaded);
	}
}

/* This goes behind zlib's checksum, as only a crafted file could. */
static void a_mutated_body_is_refused_or_reported_safely(void **state G_GNUC_UNUSED)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(2);
	g_autoptr(GByteArray) body = NULL;
	int accepted = 0;

	for (int round = 0; round < MUTATIONS; round++) {
		AUTO(profile) *profile = NULL;

		if (round % 100 == 0) {
			AUTO(profile) *original = any_profile(random);

			g_clear_pointer(&body, g_byte_array_unref);
			body = body_of(original);
		}

		const size_t size = round % 10 ? body->len : 1 + below(random, body->len);
		g_autofree uint8_t *mutant = g_memdup2(body->data, size);

		for (uint32_t changes = 1 + below(random, 6); changes; changes--)
			mutant[below(random, size)] += below(random, 2) ? 1 : below(random, 256);
		if (!failed(profile_decode(mutant, size, 16 * MIB, &profile)) && accepted++ % 2)
			write_every_format(profile);
	}
	assert_in_range(accepted, MUTATIONS / 50, MUTATIONS * 9 / 10);
}

static void a_stack_may_not_be_endless(void **state G_GNUC_UNUSED)
{
	AUTO(profile) *profile = profile_new();
	AUTO(profile) *loaded = NULL;
	const struct location location = { .module = NO_MODULE, .frame_count = 1 };

	g_array_set_size(profile->stacks.frames, 1);
	g_array_append_val(profile->stacks.locations, location);
	for (struct stack_node node = { 0 }; node.caller < 70000; node.caller++)
		g_array_append_val(profile->stacks.nodes, node);

	g_autoptr(GByteArray) body = body_of(profile);
	struct error *error = profile_decode(body->data, body->len, GIB, &loaded);

	assert_string_equal(error ? error->message : "", "a stack is too deep");
	error_free(error);
}

static void histograms_stay_sparse_and_ascending(void **state G_GNUC_UNUSED)
{
	const __u64 counters[SIZE_BINS] = { [3] = 1, [SIZE_BINS - 1] = 2 };
	struct histogram set = { 0 };
	struct histogram added = { 0 };

	assert_int_equal(histogram_set(&set, counters), 3);
	histogram_add(&added, 9, 4);
	histogram_add(&added, 5, 0);
	histogram_add(&added, 3, 10);
	histogram_merge(&added, &set);
	assert_int_equal(added.length, 3);
	assert_int_equal(added.bins[0].count, 11);
	assert_int_equal(added.bins[1].bin, 9);
	assert_int_equal(added.bins[2].bin, SIZE_BINS - 1);
	histogram_clear(&set);
	histogram_clear(&added);
}

static void a_sentence_of_an_older_profile_gives_its_notice(G_GNUC_UNUSED void **state)
{
	AUTO(profile) *profile = profile_new();
	const char *text =
		"The debug data for a b.so is corrupt or incomplete: 12 of its addresses "
		"may lack names, lines or inlined calls. Give a sound copy with "
		"`report --symbols DIR`.";
	const struct notice notice = notice_from_text(profile, text);

	assert_int_equal(notice.kind, NOTICE_DEBUG_INCOMPLETE);
	assert_string_equal(notice.subject, "a b.so");
	assert_int_equal(notice.count, 12);
	assert_int_equal(notice_from_text(profile, "The debug data for").kind, NOTICE_TEXT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_field_survives_the_file_and_a_copy),
		cmocka_unit_test(a_mutated_body_is_refused_or_reported_safely),
		cmocka_unit_test(a_stack_may_not_be_endless),
		cmocka_unit_test(a_sentence_of_an_older_profile_gives_its_notice),
		cmocka_unit_test(histograms_stay_sparse_and_ascending),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
