#include "profile/file.h"

#include "base/deflate.h"
#include "profile/encoding.h"
#include "profile/notices.h"

/* The user is waiting, and higher levels take several times as long for little gain. */
#define COMPRESSION_LEVEL 1

struct profile_writer {
	GHashTable *string_numbers; /* from 1 */
	GString *strings;
};

static void put_number(GString *out, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		g_string_append_c(out, (char)(number | 0x80));
	g_string_append_c(out, (char)number);
}

/* Keeps small negative numbers short, and UNMEASURED is one of those. */
static void put_zigzag(GString *out, uint64_t number)
{
	put_number(out, (number << 1) ^ -(number >> 63));
}

/* Empties the payload, for its next use. */
static void put_tagged(GString *out, uint64_t tag, GString *payload)
{
	put_number(out, tag);
	put_number(out, payload->len);
	g_string_append_len(out, payload->str, payload->len);
	g_string_truncate(payload, 0);
}

static uint64_t string_number(struct profile_writer *writer, const char *text)
{
	size_t number =
		text ? GPOINTER_TO_SIZE(g_hash_table_lookup(writer->string_numbers, text)) : 0;

	if (text && !number) {
		number = g_hash_table_size(writer->string_numbers) + 1;
		g_hash_table_insert(writer->string_numbers, g_strdup(text),
				    GSIZE_TO_POINTER(number));
		g_string_append_len(writer->strings, text, strlen(text) + 1);
	}
	return number;
}

static void put_chars(struct profile_writer *writer, GString *out, const char *chars, size_t size)
{
	g_autofree char *text = g_strndup(chars, size - 1);

	put_number(out, string_number(writer, text));
}

static void put_histogram(GString *out, const struct histogram *histogram)
{
	uint32_t next = 0;

	put_number(out, histogram->length);
	for (uint32_t i = 0; i < histogram->length; i++) {
		put_number(out, histogram->bins[i].bin - next);
		put_number(out, histogram->bins[i].count);
		next = histogram->bins[i].bin + 1;
	}
}

static void put_columns(struct profile_writer *writer, GString *out, const struct field *fields,
			struct rows rows);

static void put_array(struct profile_writer *writer, GString *out, const struct field *field,
		      GArray *array)
{
	g_autoptr(GString) columns = g_string_new(NULL);

	if (array->len)
		put_columns(writer, columns, field->members, rows_of_array(array));
	put_tagged(out, array->len, columns);
}

static void put_cells(struct profile_writer *writer, GString *out, const struct field *field,
		      struct rows rows)
{
	uint64_t previous = 0;

	for (size_t i = 0; i < rows.count; i++) {
		const void *cell = field_in(field, row_at(rows, i));

		if (field->type <= FIELD_ENUM) {
			const uint64_t value = field_get(field, row_at(rows, i));

			put_zigzag(out, value - previous);
			previous = is_stored_as_steps(field->type) ? value : 0;
		} else if (field->type == FIELD_CHARS) {
			put_chars(writer, out, cell, field->size);
		} else if (field->type == FIELD_HISTOGRAM) {
			put_histogram(out, cell);
		} else if (field->type == FIELD_ARRAY) {
			put_array(writer, out, field, *(GArray *const *)cell);
		} else {
			put_number(out, string_number(writer, *(const char *const *)cell));
		}
	}
}

/* Values of one field lie side by side, since that compresses several times better than rows. */
static void put_columns(struct profile_writer *writer, GString *out, const struct field *fields,
			struct rows rows)
{
	g_autoptr(GString) column = g_string_new(NULL);

	for (const struct field *field = fields; field->name; field++) {
		if (field->type == FIELD_STRUCT)
			put_columns(writer, column, field->members, rows_of_member(rows, field));
		else
			put_cells(writer, column, field, rows);
		put_tagged(out, string_number(writer, field->name), column);
	}
}

static void put_sections(struct profile_writer *writer, GString *out, const struct profile *profile)
{
	g_autoptr(GString) section = g_string_new(NULL);

	put_columns(writer, section, profile_fields, (struct rows){ (char *)profile, 1, 0 });
	put_tagged(out, SECTION_PROFILE, section);

	for (enum loss loss = 0; loss < LOSS_COUNT; loss++)
		put_number(section, profile->losses[loss]);
	put_tagged(out, SECTION_LOSSES, section);

	FOR_EACH(const struct notice, notice, profile->notices) {
		put_number(section, notice->kind);
		put_number(section, string_number(writer, notice->subject));
		put_number(section, notice->count);
	}
	put_tagged(out, SECTION_NOTICES, section);

	for (guint i = 0; i < profile->processes->len; i++) {
		struct process process = process_as_written(profile->processes->pdata[i]);

		put_columns(writer, section, process_fields,
			    (struct rows){ (char *)&process, 1, 0 });
		put_tagged(out, SECTION_PROCESS, section);
	}
}

static GString *encode_body(const struct profile *profile)
{
	g_autoptr(GHashTable) numbers =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GString) strings = g_string_new(NULL);
	g_autoptr(GString) sections = g_string_new(NULL);
	GString *body = g_string_new(NULL);

	put_sections(&(struct profile_writer){ numbers, strings }, sections, profile);
	put_tagged(body, SECTION_STRINGS, strings);
	return g_string_append_len(body, sections->str, sections->len);
}

void profile_write(const struct profile *profile, FILE *stream)
{
	g_autoptr(GString) body = encode_body(profile);
	const struct file_header header = {
		.magic = FILE_MAGIC,
		.version = GUINT32_TO_LE(FILE_VERSION),
		.body_bytes = GUINT64_TO_LE(body->len),
	};
	g_autoptr(GByteArray) packed = deflate_bytes(body->str, body->len, COMPRESSION_LEVEL);

	fwrite(&header, sizeof(header), 1, stream);
	fwrite(packed->data, 1, packed->len, stream);
}
