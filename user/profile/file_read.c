#include "profile/file.h"

#include <errno.h>

#include "base/deflate.h"
#include "base/units.h"
#include "profile/decode.h"
#include "profile/encoding.h"

#define MAX_FILE_BYTES GIB
#define MAX_DEFLATE_RATIO 1032

/* Far more than a real profile needs, and far less than a crafted one could ask for. */
static uint64_t memory_allowed(size_t file_bytes)
{
	return 512 * MIB + 200 * (uint64_t)file_bytes;
}

static struct error *damaged(const char *path, struct error *fault)
{
	return error_hint(error_prefix(fault, "%s is damaged", path),
			  "copy it again, as binary, from where it was recorded; or trace again");
}

static struct error *read_header(FILE *stream, const char *path, struct file_header *header)
{
	const size_t size = fread(header, 1, sizeof(*header), stream);

	if (ferror(stream))
		return error_errno(errno, "cannot read %s", path);
	if (size < sizeof(header->magic) ||
	    memcmp(header->magic, FILE_MAGIC, sizeof(header->magic)) != 0)
		return error_hint(
			error_new("%s is %snot a heaptap profile", path, size ? "" : "empty, "),
			"name the .heap file that 'heaptap run' or 'heaptap attach' saved");
	if (size < sizeof(*header) || !header->version)
		return damaged(path, error_new("its header is not whole"));
	if (GUINT32_FROM_LE(header->version) > FILE_VERSION)
		return error_hint(
			error_new("%s is from a newer heaptap: its format is version %u, not %u",
				  path, GUINT32_FROM_LE(header->version), FILE_VERSION),
			"upgrade heaptap, or report on the machine that recorded it");
	return NULL;
}

static struct error *read_rest(FILE *stream, const char *path, GString *contents)
{
	char piece[1 << 16];

	for (size_t size; (size = fread(piece, 1, sizeof(piece), stream));) {
		if (contents->len > MAX_FILE_BYTES)
			return error_new("%s is over the limit of %s for a profile", path,
					 format_size(MAX_FILE_BYTES).text);
		g_string_append_len(contents, piece, size);
	}
	return ferror(stream) ? error_errno(errno, "cannot read %s", path) : NULL;
}

static struct error *unpack(const GString *packed, uint64_t body_bytes, struct profile **out)
{
	const uint64_t allowed = memory_allowed(packed->len);

	if (body_bytes > MIN(allowed, MAX_DEFLATE_RATIO * packed->len))
		return error_new("it is too short for the data that it claims");

	g_autofree uint8_t *body = g_try_malloc(body_bytes + 1);

	if (!body)
		return error_new("it claims more data than fits in memory");

	const size_t used = inflate_bytes(packed->str, packed->len, body, body_bytes);

	if (!used)
		return error_new("it is cut short, or some of its bytes have changed");
	if (used != packed->len)
		return error_new("other data follows its end");
	return profile_decode(body, body_bytes, allowed, out);
}

struct error *profile_load(const char *path, struct profile **out)
{
	AUTO_FCLOSE FILE *stream = fopen(g_str_equal(path, "-") ? "/dev/stdin" : path, "re");
	g_autoptr(GString) packed = g_string_new(NULL);
	struct file_header header;

	if (!stream)
		return error_errno(errno, "cannot read %s", path);
	TRY(read_header(stream, path, &header));
	TRY(read_rest(stream, path, packed));
	return damaged(path, unpack(packed, GUINT64_FROM_LE(header.body_bytes), out));
}
