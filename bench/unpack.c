#include "bench/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/cleanup.h"
#include "base/units.h"
#include "elf/xz.h"

#define PIECE_BYTES (64 * KIB)
#define MAX_UNPACKED_BYTES (256 * MIB)

static bool unpack_gzip(int from, int to)
{
	gzFile stream = gzdopen(dup(from), "r");
	char piece[PIECE_BYTES];
	int length;

	do
		length = gzread(stream, piece, sizeof(piece));
	while (length > 0 && (uint64_t)gztell(stream) <= MAX_UNPACKED_BYTES &&
	       write(to, piece, length) == length);
	return gzclose(stream) == Z_OK && length == 0;
}

static bool unpack_xz(int from, int to)
{
	struct xz_reader *reader = xz_reader_new(from, 0, lseek(from, 0, SEEK_END));
	char piece[PIECE_BYTES];
	bool is_whole = reader && xz_verify(reader);

	for (uint64_t at = 0; is_whole && at < xz_size(reader); at += sizeof(piece)) {
		const ssize_t length = MIN(sizeof(piece), xz_size(reader) - at);

		is_whole = xz_read(reader, at, piece, length) && write(to, piece, length) == length;
	}
	xz_reader_free(reader);
	return is_whole;
}

struct error *unpack_to_memory(const char *path, int *fd)
{
	AUTO_CLOSE int packed = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	char magic[2];

	*fd = -1;
	if (packed < 0 || pread(packed, magic, sizeof(magic), 0) != sizeof(magic))
		return NULL;

	const bool is_gzip = memcmp(magic, "\x1f\x8b", sizeof(magic)) == 0;

	if (!is_gzip && memcmp(magic, "\xfd\x37", sizeof(magic)) != 0)
		return NULL;
	*fd = memfd_create("unpacked", MFD_CLOEXEC);
	if (*fd < 0)
		return error_errno(errno, "cannot unpack %s", path);
	if (is_gzip ? unpack_gzip(packed, *fd) : unpack_xz(packed, *fd))
		return NULL;
	close_fd(fd);
	return error_hint(
		error_new("cannot unpack %s: it is damaged, or too large for memory", path),
		"unpack it with %s -d, and name the result", is_gzip ? "gzip" : "xz");
}
