#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "eventlog/decode.h"
#include "eventlog/record.h"

static struct events_settings {
	bool raw;
} settings;

static const struct option_spec options[] = {
	{ "raw", .offset = offsetof(struct events_settings, raw),
	  .help = "Print values as logcat does, without names and without unpacking" },
	{ 0 },
};

/* False if the record is damaged. */
static bool print_record(const struct record *record)
{
	const time_t seconds = record->origin.unix_ns / NS_PER_S;
	g_autoptr(GString) event = g_string_new(NULL);
	const bool is_whole = payload_describe(record->payload, record->size, settings.raw, event);
	char date[sizeof("1970-01-01T00:00:00")];

	strftime(date, sizeof(date), "%FT%T", gmtime(&seconds));
	printf("%s.%03" PRIu64 "Z %5" PRId32 " %5" PRIu32 " %s%s\n", date,
	       record->origin.unix_ns % NS_PER_S / NS_PER_MS, record->origin.pid,
	       record->origin.tid, event->str, is_whole ? "" : " (damaged)");
	return is_whole;
}

static struct error *print_records(FILE *in)
{
	uint64_t offset = 0;
	uint64_t damaged = 0;
	uint64_t text_records = 0;
	struct record record;

	for (;;) {
		bool at_end;

		TRY(record_read(in, &offset, &record, &at_end));
		if (at_end)
			break;
		if (record.is_binary)
			damaged += !print_record(&record);
		else
			text_records++;
	}
	if (text_records)
		log_notice("records of text logs, left out: %" PRIu64
			   "; `logcat -b events` has none",
			   text_records);
	if (damaged)
		return error_hint(error_new("damaged events: %" PRIu64, damaged),
				  "each is marked above; Android cuts an event at 4068 bytes");
	return NULL;
}

static struct error *run(char **operands, int *status G_GNUC_UNUSED)
{
	const char *path = operands[0];

	if (g_str_equal(path, "-")) {
		setlinebuf(stdout); /* it may be a live log */
		return error_prefix(print_records(stdin), "standard input");
	}

	AUTO_FCLOSE FILE *in = fopen(path, "re");

	if (!in)
		return error_errno(errno, "cannot open %s", path);

	struct error *error = print_records(in);

	fflush(stdout); /* the error follows the records that were whole */
	return error_prefix(error, "%s", path);
}

COMMAND(.name = "events", .question = QUESTION_OTHER, .rank = 3, .operands = "FILE",
	.summary = "Decode records of Android's binary event log",
	.description =
		"Prints a line for each record that `logcat -B` or `report --format eventlog` "
		"wrote: time, pid, tid and event. The fields of heaptap's events and of Dalvik's "
		"three are named. FILE may be - for standard input.",
	.examples = "adb exec-out logcat -b events -B | heaptap events -\n"
		    "heaptap report app.heap --format eventlog | heaptap events -\n",
	.min_operands = 1, .max_operands = 1, .groups = { { options } }, .settings = &settings,
	.run = run);
