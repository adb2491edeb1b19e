#include "eventlog/record.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"

#define LOG_ID_STATS 5
#define LOG_ID_SECURITY 6

/* Version 4 of liblog's logger_entry. As for liblog, a later one may be longer. */
struct logger_entry_header {
	uint16_t payload_size;
	uint16_t header_size; /* padding in version 1, which ends before log_id */
	int32_t pid;
	uint32_t tid;
	uint32_t seconds;
	uint32_t nanoseconds;
	uint32_t log_id; /* a user id in version 2, which ends here, as does version 3 */
	uint32_t uid;
};

#define FIRST_HEADER_SIZE offsetof(struct logger_entry_header, log_id)
#define MAX_HEADER_SIZE 128

void record_write(struct record_origin origin, const struct payload *payload, FILE *out)
{
	const struct logger_entry_header header = {
		.payload_size = htole16(payload->size),
		.header_size = htole16(sizeof(header)),
		.pid = htole32(origin.pid),
		.tid = htole32(origin.tid),
		.seconds = htole32(origin.unix_ns / NS_PER_S),
		.nanoseconds = htole32(origin.unix_ns % NS_PER_S),
		.log_id = htole32(LOG_ID_EVENTS),
	};

	fwrite(&header, sizeof(header), 1, out);
	fwrite(payload->bytes, 1, payload->size, out);
}

static struct error *read_part(FILE *in, uint64_t record_offset, void *part, size_t size)
{
	if (fread(part, 1, size, in) == size)
		return NULL;
	if (ferror(in))
		return error_errno(errno, "cannot read");
	return error_hint(
		error_new("truncated in the record at byte %" PRIu64, record_offset),
		"every record before it is whole; capture or copy the log again for more");
}

/* The kernel stamped version 1 itself, but logd passes on whatever time a writer claims. */
static bool is_plausible(const struct logger_entry_header *header, size_t header_size)
{
	return header_size >= FIRST_HEADER_SIZE && header_size <= MAX_HEADER_SIZE &&
	       header_size % sizeof(uint32_t) == 0 &&
	       header_size + le16toh(header->payload_size) <= MAX_RECORD_BYTES &&
	       (header->header_size || le32toh(header->nanoseconds) < NS_PER_S);
}

static bool is_binary_log(uint32_t log_id)
{
	return log_id == LOG_ID_EVENTS || log_id == LOG_ID_STATS || log_id == LOG_ID_SECURITY;
}

struct error *record_read(FILE *in, uint64_t *offset, struct record *record, bool *at_end)
{
	struct logger_entry_header header = { 0 };

	*at_end = ungetc(getc(in), in) == EOF && !ferror(in);
	if (*at_end)
		return NULL;
	TRY(read_part(in, *offset, &header, FIRST_HEADER_SIZE));

	const size_t header_size = le16toh(header.header_size) ?: FIRST_HEADER_SIZE;

	if (!is_plausible(&header, header_size))
		return error_hint(
			error_new("no binary log record begins at byte %" PRIu64, *offset),
			"give it the output of `adb exec-out logcat -b events -B -d`, or of "
			"`heaptap report --format eventlog`");

	const size_t known_size = MIN(header_size, sizeof(header));
	char unknown[MAX_HEADER_SIZE];

	TRY(read_part(in, *offset, (char *)&header + FIRST_HEADER_SIZE,
		      known_size - FIRST_HEADER_SIZE));
	TRY(read_part(in, *offset, unknown, header_size - known_size));

	record->origin = (struct record_origin){
		.unix_ns = le32toh(header.seconds) * NS_PER_S + le32toh(header.nanoseconds),
		.pid = le32toh(header.pid),
		.tid = le32toh(header.tid),
	};
	record->is_binary = header_size < sizeof(header) || is_binary_log(le32toh(header.log_id));
	record->size = le16toh(header.payload_size);
	TRY(read_part(in, *offset, record->payload, record->size));
	*offset += header_size + record->size;
	return NULL;
}
