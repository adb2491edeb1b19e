#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

struct unit_suffix {
	const char *names; /* each between spaces */
	uint64_t factor;
};

static const struct unit_suffix count_units[] = {
	{ "  ", 1 }, { " k ", 1000 }, { " m ", 1000000 }, { " g ", 1000000000 }, { 0 },
};

static const struct unit_suffix size_units[] = {
	{ "  b byte bytes ", 1 }, { " k kb ki kib ", KIB },	   { " m mb mi mib ", MIB },
	{ " g gb gi gib ", GIB }, { " t tb ti tib ", 1024 * GIB }, { 0 },
};

static const struct unit_suffix time_units[] = {
	{ " ns ", 1 },
	{ " us ", NS_PER_US },
	{ " ms msec ", NS_PER_MS },
	{ " s sec secs second seconds ", NS_PER_S },
	{ " m min mins minute minutes ", 60 * NS_PER_S },
	{ " h hr hour hours ", 3600 * NS_PER_S },
	{ " d day days ", 86400 * NS_PER_S },
	{ 0 },
};

static const char *skip_blanks(const char *text)
{
	return text + strspn(text, " \t");
}

/* A comma must stand between thousands: "1,5" may mean 1.5, so it ends the number. */
static bool take_number(const char **text, long double *number)
{
	g_autoptr(GString) digits = g_string_new(NULL);
	const char *at = skip_blanks(*text);
	char *end;

	for (;; at++) {
		if (g_ascii_isdigit(*at) || *at == '.')
			g_string_append_c(digits, *at);
		else if (!digits->len || strchr(digits->str, '.') || (*at != ',' && *at != '_') ||
			 strspn(at + 1, "0123456789") != 3)
			break;
	}
	*number = strtold(digits->str, &end);
	*text = skip_blanks(at);
	return digits->len && !*end;
}

static bool take_amount(const char **text, const struct unit_suffix *units, long double *amount)
{
	g_autoptr(GString) name = g_string_new(" ");

	if (!take_number(text, amount))
		return false;
	for (; g_ascii_isalpha(**text); ++*text)
		g_string_append_c(name, g_ascii_tolower(**text));
	g_string_append_c(name, ' ');
	*text = skip_blanks(*text);
	for (; units->names; units++) {
		if (strstr(units->names, name->str)) {
			*amount *= units->factor;
			return true;
		}
	}
	return false;
}

static bool to_integer(long double amount, uint64_t *integer)
{
	if (amount >= 0x1p63L)
		return false;
	*integer = (uint64_t)(amount + 0.5L);
	return true;
}

struct error *parse_count(const char *text, uint64_t *count)
{
	const char *rest = text;
	long double amount;

	if (take_amount(&rest, count_units, &amount) && !*rest && to_integer(amount, count) &&
	    fabsl(amount - *count) < 1e-6L)
		return NULL;
	return error_usage("'%s' is not a count such as 20, 1,500 or 10k", text);
}

struct error *parse_size(const char *text, uint64_t *bytes)
{
	const char *rest = text;
	long double amount;

	if (take_amount(&rest, size_units, &amount) && !*rest && to_integer(amount, bytes))
		return NULL;
	return error_usage("'%s' is not a size such as 4096, 64M or 1.5GiB", text);
}

struct error *parse_duration(const char *text, uint64_t *ns)
{
	/* A bare number is seconds, but only on its own: "1h30" does not mean that. */
	const bool is_bare = !text[strspn(text, "0123456789., ")];
	g_autofree char *with_unit = g_strconcat(text, is_bare ? "s" : "", NULL);
	const char *rest = with_unit;
	long double sum = 0;
	long double part;

	while (take_amount(&rest, time_units, &part)) {
		sum += part;
		if (!*rest && to_integer(sum, ns))
			return NULL;
	}
	return error_usage("'%s' is not a time such as 250ms, 30s or 1m30s", text);
}

struct error *parse_percent(const char *text, double *percent)
{
	const char *rest = text;
	long double number;

	if (!take_number(&rest, &number) || *skip_blanks(rest + (*rest == '%')))
		return error_usage("'%s' is not a percentage such as 30 or 2.5%%", text);
	*percent = (double)number;
	return NULL;
}

struct short_text format_count(uint64_t count)
{
	struct short_text out = { 0 };
	char digits[21];
	const int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
	char *at = out.text;

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*at++ = ',';
		*at++ = digits[i];
	}
	return out;
}

static struct short_text format_scaled(double value, const char *unit)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%.*f %s", value < 9.95 && value != floor(value),
		 value, unit);
	return out;
}

struct short_text format_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1023.5; unit++)
		value /= 1024;
	return format_scaled(value, units[unit]);
}

struct short_text format_duration(uint64_t ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	const uint64_t seconds = ns / NS_PER_S + (ns % NS_PER_S >= NS_PER_S / 2);
	struct short_text out;

	if (seconds < 60) {
		double value = (double)ns;
		size_t unit = 0;

		for (; value >= 999.5 && unit + 1 < G_N_ELEMENTS(units); unit++)
			value /= 1000;
		return format_scaled(value, units[unit]);
	}
	if (seconds < 3600)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "m%02" PRIu64 "s", seconds / 60,
			 seconds % 60);
	else
		snprintf(out.text, sizeof(out.text), "%" PRIu64 "h%02" PRIu64 "m", seconds / 3600,
			 seconds / 60 % 60);
	return out;
}
