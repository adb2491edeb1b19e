#include "profile/decode.h"

#include "profile/encoding.h"
#include "profile/notices.h"

/* All the columns of so many rows are filled before the next. */
#define ROWS_IN_CACHE 128
#define MAX_STACK_DEPTH 65536
/* About what a report needs for each frame of a location, and of a stack node. */
#define LOCATION_FRAME_COST 64
#define NODE_FRAME_COST 16
#define PROCESS_COST (2 * sizeof(struct process))

struct span {
	const uint8_t *at;
	const uint8_t *end;
};

/* After the first fault every read gives 0, so that callers need to check only in loops. */
struct profile_decoder {
	struct profile *profile;
	GPtrArray *strings; /* NULL is number 0 */
	uint64_t bytes_allowed;
	const char *fault;
};

static bool require(struct profile_decoder *decoder, bool condition, const char *fault)
{
	if (!condition && !decoder->fault)
		decoder->fault = fault;
	return !decoder->fault;
}

static bool charge(struct profile_decoder *decoder, uint64_t count, uint64_t bytes_each)
{
	if (!require(decoder, count <= decoder->bytes_allowed / bytes_each,
		     "it claims more data than a file of its size can hold"))
		return false;
	decoder->bytes_allowed -= count * bytes_each;
	return true;
}

static size_t bytes_left(const struct span *span)
{
	return span->end - span->at;
}

static bool has_more(const struct profile_decoder *decoder, const struct span *span)
{
	return !decoder->fault && span->at < span->end;
}

static uint64_t take_long_number(struct profile_decoder *decoder, struct span *span)
{
	uint64_t number = 0;

	for (unsigned shift = 0; shift < 64 && has_more(decoder, span); shift += 7) {
		number |= (uint64_t)(*span->at & 0x7f) << shift;
		if (*span->at++ < 0x80)
			return number;
	}
	require(decoder, false, "a number is cut short");
	return 0;
}

/* Nearly all have one byte. */
static inline uint64_t take_number(struct profile_decoder *decoder, struct span *span)
{
	return has_more(decoder, span) && *span->at < 0x80 ? *span->at++
							   : take_long_number(decoder, span);
}

static uint64_t take_zigzag(struct profile_decoder *decoder, struct span *span)
{
	const uint64_t number = take_number(decoder, span);

	return (number >> 1) ^ -(number & 1);
}

static struct span take_payload(struct profile_decoder *decoder, struct span *span)
{
	const uint64_t size = take_number(decoder, span);
	const uint8_t *start = span->at;

	if (require(decoder, size <= bytes_left(span), "a part is longer than what holds it"))
		span->at += size;
	return (struct span){ start, span->at };
}

static const char *take_optional_text(struct profile_decoder *decoder, struct span *span)
{
	const uint64_t number = take_number(decoder, span);

	require(decoder, number < decoder->strings->len, "a string is missing");
	return decoder->strings->pdata[decoder->fault ? 0 : number];
}

static const char *take_text(struct profile_decoder *decoder, struct span *span)
{
	return take_optional_text(decoder, span) ?: "";
}

static void take_histogram(struct profile_decoder *decoder, struct span *span,
			   struct histogram *histogram)
{
	const uint64_t length = take_number(decoder, span);
	uint32_t next = 0;

	if (!require(decoder, length <= SIZE_BINS, "a histogram is too long") ||
	    !charge(decoder, length, sizeof(struct bin_count)))
		return;
	*histogram = (struct histogram){ g_new(struct bin_count, length), length };
	for (uint32_t i = 0; i < length; i++) {
		const uint64_t gap = take_number(decoder, span);

		require(decoder, gap < SIZE_BINS - next, "a histogram has an unknown bin");
		histogram->bins[i] = (struct bin_count){ next + gap, take_number(decoder, span) };
		next += gap + 1;
	}
}

static uint64_t highest_value(const struct profile_decoder *decoder, const struct field *field)
{
	if (field->type == FIELD_STACK)
		return decoder->profile->stacks.nodes->len - 1;
	return field->type == FIELD_FLAG ? 1 : UINT64_MAX >> (64 - 8 * field->size);
}

static void take_columns(struct profile_decoder *decoder, struct span span,
			 const struct field *fields, struct rows rows);

static void take_array(struct profile_decoder *decoder, struct span *span,
		       const struct field *field, GArray *array)
{
	const uint64_t count = take_number(decoder, span);
	const struct span columns = take_payload(decoder, span);

	if (require(decoder, count <= MIN(bytes_left(&columns), INT32_MAX),
		    "a table is cut short") &&
	    charge(decoder, count, g_array_get_element_size(array)) && count)
		take_columns(decoder, columns, field->members,
			     rows_of_array(g_array_set_size(array, count)));
}

/* How far the reading of one field has come. */
struct column {
	const struct field *field;
	struct span span;
	uint64_t previous;
};

/* It works on copies, which the compiler can keep in registers while the rows are written. */
static void take_integers(struct profile_decoder *decoder, struct column *column, struct rows rows)
{
	const struct field field = *column->field;
	const uint64_t kept = is_stored_as_steps(field.type) ? UINT64_MAX : 0;
	const uint64_t limit = highest_value(decoder, &field);
	uint64_t previous = column->previous;
	struct span span = column->span;

	for (size_t i = 0; i < rows.count; i++) {
		const uint64_t value = previous + take_zigzag(decoder, &span);

		if (!require(decoder, value <= limit && (!field.word || field.word(value)),
			     "a value is out of range"))
			return;
		field_set(&field, row_at(rows, i), value);
		previous = value & kept;
	}
	column->previous = previous;
	column->span = span;
}

static void take_cells(struct profile_decoder *decoder, struct column *column, struct rows rows)
{
	const struct field *field = column->field;
	struct span *span = &column->span;

	for (size_t i = 0; i < rows.count && !decoder->fault; i++) {
		void *cell = field_in(field, row_at(rows, i));

		if (field->type == FIELD_CHARS) {
			snprintf(cell, field->size, "%.*s", (int)field->size - 1,
				 take_text(decoder, span));
		} else if (field->type == FIELD_HISTOGRAM) {
			take_histogram(decoder, span, cell);
		} else if (field->type == FIELD_ARRAY) {
			take_array(decoder, span, field, *(GArray **)cell);
		} else {
			*(const char **)cell = field->type == FIELD_TEXT
						       ? take_text(decoder, span)
						       : take_optional_text(decoder, span);
		}
	}
}

/* For a field that is newer than the file. The rows start as zeros. */
static void mark_absent(const struct field *field, struct rows rows)
{
	for (size_t i = 0; i < rows.count; i++) {
		void *row = row_at(rows, i);

		if (field->type == FIELD_FIGURE || field->type == FIELD_TIME)
			field_set(field, row, UNMEASURED);
		else if (field->type == FIELD_SIGNED)
			field_set(field, row, UNMEASURED_SIGNED);
		else if (field->type == FIELD_TEXT)
			*(const char **)field_in(field, row) = "";
	}
}

static struct span find_column(struct profile_decoder *decoder, struct span columns,
			       const char *name)
{
	while (has_more(decoder, &columns)) {
		const bool is_wanted = g_str_equal(take_text(decoder, &columns), name);
		const struct span column = take_payload(decoder, &columns);

		if (is_wanted)
			return column;
	}
	return (struct span){ columns.end, columns.end };
}

static void take_columns(struct profile_decoder *decoder, struct span span,
			 const struct field *fields, struct rows rows)
{
	g_autoptr(GArray) columns = g_array_new(FALSE, FALSE, sizeof(struct column));

	for (const struct field *field = fields; field->name; field++) {
		const struct column column = { field, find_column(decoder, span, field->name), 0 };

		if (field->type == FIELD_STRUCT)
			take_columns(decoder, column.span, field->members,
				     rows_of_member(rows, field));
		else if (bytes_left(&column.span))
			g_array_append_val(columns, column);
		else
			mark_absent(field, rows);
	}
	for (size_t first = 0; first < rows.count; first += ROWS_IN_CACHE) {
		const struct rows batch = { row_at(rows, first),
					    MIN(ROWS_IN_CACHE, rows.count - first), rows.stride };

		FOR_EACH(struct column, column, columns)
			(column->field->type <= FIELD_ENUM ? take_integers
							   : take_cells)(decoder, column, batch);
	}
}

static void check_locations(struct profile_decoder *decoder, const struct stacks *stacks)
{
	FOR_EACH(const struct location, location, stacks->locations) {
		require(decoder,
			location->module == NO_MODULE || location->module < stacks->modules->len,
			"a module is missing");
		require(decoder,
			location->frame_count &&
				(uint64_t)location->first_frame + location->frame_count <=
					stacks->frames->len,
			"a frame is missing");
		charge(decoder, location->frame_count, LOCATION_FRAME_COST);
	}
}

static void check_nodes(struct profile_decoder *decoder, const struct stacks *stacks)
{
	g_autofree uint32_t *depths = g_new0(uint32_t, stacks->nodes->len);

	for (stack_id id = NO_STACK + 1; id < stacks->nodes->len; id++) {
		const struct stack_node *node =
			&g_array_index(stacks->nodes, struct stack_node, id);

		if (!require(decoder, node->caller < id && node->location < stacks->locations->len,
			     "a stack is broken"))
			return;

		const uint32_t frames =
			g_array_index(stacks->locations, struct location, node->location)
				.frame_count;

		require(decoder, frames <= MAX_STACK_DEPTH - depths[node->caller],
			"a stack is too deep");
		depths[id] = depths[node->caller] + frames;
		charge(decoder, frames, NODE_FRAME_COST);
	}
}

static void take_strings(struct profile_decoder *decoder, struct span span)
{
	require(decoder, !bytes_left(&span) || !span.end[-1], "a string has no end");
	while (has_more(decoder, &span) && charge(decoder, 1, sizeof(char *))) {
		const char *text = (const char *)span.at;

		g_ptr_array_add(decoder->strings,
				g_string_chunk_insert(decoder->profile->strings, text));
		span.at += strlen(text) + 1;
	}
}

static void take_losses(struct profile_decoder *decoder, struct span span)
{
	for (size_t loss = 0; has_more(decoder, &span); loss++) {
		const uint64_t count = take_number(decoder, &span);

		if (loss < LOSS_COUNT)
			decoder->profile->losses[loss] = count;
		else
			require(decoder, !count, "it counts a kind of loss that is unknown here");
	}
}

static void take_process(struct profile_decoder *decoder, struct span span)
{
	struct process *process = profile_add_process(decoder->profile);

	take_columns(decoder, span, process_fields, (struct rows){ (char *)process, 1, 0 });
	if (process->untraced_reason)
		process->totals = ZERO_TOTALS;
	FOR_EACH(const struct region_site, site, process->region_sites)
		require(decoder, site->region < process->regions->len, "a region is missing");
}

static struct notice take_notice(struct profile_decoder *decoder, struct span *span,
				 enum section tag)
{
	const uint64_t kind = tag == SECTION_NOTICES ? take_number(decoder, span) : NOTICE_TEXT;
	const char *subject = take_text(decoder, span);

	if (!require(decoder, kind < NOTICE_KINDS, "a notice is of an unknown kind") ||
	    !charge(decoder, 1, sizeof(struct notice) + strlen(subject)))
		return (struct notice){ 0 };
	if (tag == SECTION_SENTENCES)
		return notice_from_text(decoder->profile, subject);
	return (struct notice){ kind, subject, take_number(decoder, span) };
}

static void take_section(struct profile_decoder *decoder, uint64_t tag, struct span span)
{
	struct profile *profile = decoder->profile;

	if (tag == SECTION_LOSSES)
		take_losses(decoder, span);
	if (tag == SECTION_PROCESS && charge(decoder, 1, PROCESS_COST))
		take_process(decoder, span);
	while ((tag == SECTION_NOTICES || tag == SECTION_SENTENCES) && has_more(decoder, &span)) {
		const struct notice notice = take_notice(decoder, &span, tag);

		g_array_append_val(profile->notices, notice);
	}
}

static struct span take_leading_section(struct profile_decoder *decoder, struct span *span,
					enum section tag)
{
	require(decoder, take_number(decoder, span) == tag, "a section is missing");
	return take_payload(decoder, span);
}

struct error *profile_decode(const uint8_t *body, size_t size, uint64_t max_bytes,
			     struct profile **out)
{
	AUTO(profile) *profile = profile_new();
	g_autoptr(GPtrArray) strings = g_ptr_array_new();
	struct profile_decoder decoder = { profile, strings, max_bytes, NULL };
	struct span span = { body, body + size };

	g_ptr_array_add(strings, NULL);
	take_strings(&decoder, take_leading_section(&decoder, &span, SECTION_STRINGS));
	take_columns(&decoder, take_leading_section(&decoder, &span, SECTION_PROFILE),
		     profile_fields, (struct rows){ (char *)profile, 1, 0 });
	check_locations(&decoder, &profile->stacks);
	check_nodes(&decoder, &profile->stacks);
	while (has_more(&decoder, &span)) {
		const uint64_t tag = take_number(&decoder, &span);

		take_section(&decoder, tag, take_payload(&decoder, &span));
	}
	if (decoder.fault)
		return error_new("%s", decoder.fault);
	*out = g_steal_pointer(&profile);
	return NULL;
}
