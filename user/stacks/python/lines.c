#include "stacks/python/lines.h"

#define NO_LINE 0
#define RANGE_WITHOUT_LINE (-128)
#define STARTS_ENTRY 0x80
#define NUMBER_CONTINUES 0x40

enum entry_form {
	FORM_SAME_LINE = 10, /* and the two after it advance by one and by two lines */
	FORM_NO_COLUMNS = 13,
	FORM_LONG,
	FORM_NO_LINE,
};

/* Pairs of steps, in bytes and in lines, to the first instruction of each line. */
static int64_t line_by_start(const struct python_line_table *table, int64_t offset)
{
	int64_t line = table->first_line;

	for (size_t at = 0; at + 2 <= table->size && (offset -= table->bytes[at]) >= 0; at += 2)
		line += (int8_t)table->bytes[at + 1];
	return line;
}

/* Pairs of a range's length in bytes and the step to its line. */
static int64_t line_by_range(const struct python_line_table *table, int64_t offset)
{
	int64_t line = table->first_line;

	for (size_t at = 0; at + 2 <= table->size; at += 2) {
		const int8_t step = (int8_t)table->bytes[at + 1];

		line += step == RANGE_WITHOUT_LINE ? 0 : step;
		if ((offset -= table->bytes[at]) < 0)
			return step == RANGE_WITHOUT_LINE ? NO_LINE : line;
	}
	return NO_LINE;
}

/* Six bits in each byte, the lowest first. The lowest bit of all is the sign. */
static int64_t signed_number_at(const struct python_line_table *table, size_t at)
{
	int64_t value = 0;

	for (unsigned shift = 0; at < table->size && shift < 36; at++, shift += 6) {
		value |= (int64_t)(table->bytes[at] % NUMBER_CONTINUES) << shift;
		if (!(table->bytes[at] & NUMBER_CONTINUES))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

/* An entry's first byte has its form, and how many instructions it covers. */
static int64_t line_with_columns(const struct python_line_table *table, int64_t instruction)
{
	int64_t line = table->first_line;

	for (size_t at = 0; at < table->size; at++) {
		const unsigned form = table->bytes[at] >> 3 & 0xf;

		if (!(table->bytes[at] & STARTS_ENTRY))
			continue;
		if (form == FORM_NO_COLUMNS || form == FORM_LONG)
			line += signed_number_at(table, at + 1);
		else if (form > FORM_SAME_LINE && form < FORM_NO_COLUMNS)
			line += form - FORM_SAME_LINE;
		if ((instruction -= (table->bytes[at] & 7) + 1) < 0)
			return form == FORM_NO_LINE ? NO_LINE : line;
	}
	return NO_LINE;
}

uint32_t python_line_at(const struct python_line_table *table, int32_t instruction)
{
	int64_t line;

	if (instruction < 0)
		line = table->first_line;
	else if (table->format == PYTHON_LINES_BY_START)
		line = line_by_start(table, instruction);
	else if (table->format == PYTHON_LINES_BY_RANGE)
		line = line_by_range(table, 2 * (int64_t)instruction);
	else
		line = line_with_columns(table, instruction);
	return line > 0 && line <= INT32_MAX ? line : NO_LINE;
}
