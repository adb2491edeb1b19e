#include "elf/xz.h"

#include <glib.h>
#include <lzma.h>
#include <sched.h>
#include <unistd.h>

#include "base/job.h"
#include "base/units.h"

/* Symbol tables pack five to ten times. A far higher ratio means a crafted file. */
#define MAX_RATIO 64
#define ALWAYS_ALLOWED_BYTES (16 * MIB)
#define MAX_UNPACKED_BYTES (256 * MIB)
#define MAX_INDEX_BYTES MIB
/* A block that has been restarted this often is decoded to its end, to bound the repeated work. */
#define MAX_STARTS 3
#define INPUT_BYTES 4096
/* A read past the decoded part restarts the block, and lookups often ask for nearby bytes. */
#define READ_AHEAD_BYTES 512
/* A smaller range is unpacked before a second thread could start. */
#define MIN_SHARED_BYTES (32 * KIB)

struct xz_block {
	uint8_t *bytes;
	uint32_t packed_start;
	uint32_t start;
	uint32_t decoded;
	uint8_t check; /* lzma_check */
	uint8_t starts;
	bool is_corrupt;
};

struct xz_decoder {
	lzma_stream stream;
	lzma_block header;
	lzma_filter filters[LZMA_FILTERS_MAX + 1]; /* the header's */
	struct xz_block *block; /* that the stream is in the middle of, or NULL */
	uint64_t input_offset;	/* of the bytes after those in the stream's input */
	uint8_t input[INPUT_BYTES];
};

struct xz_reader {
	int fd;
	uint64_t offset;
	uint64_t packed_size;
	bool tests_checksums;
	bool reads_ahead; /* not at first: a single lookup would gain nothing */
	struct xz_decoder *decoder;
	size_t block_count;
	struct xz_block *blocks; /* and one more, which marks the end */
};

static bool refill(const struct xz_reader *reader, struct xz_decoder *decoder)
{
	const uint64_t left = reader->packed_size - MIN(decoder->input_offset, reader->packed_size);
	const ssize_t length = pread(reader->fd, decoder->input, MIN(left, INPUT_BYTES),
				     reader->offset + decoder->input_offset);

	if (length <= 0)
		return false;
	decoder->stream.next_in = decoder->input;
	decoder->stream.avail_in = length;
	decoder->input_offset += length;
	return true;
}

static struct xz_decoder *ensure_decoder(struct xz_reader *reader)
{
	if (!reader->decoder)
		reader->decoder = g_new0(struct xz_decoder, 1);
	return reader->decoder;
}

void xz_free_decoder(struct xz_reader *reader)
{
	if (reader->decoder)
		lzma_end(&reader->decoder->stream);
	reader->reads_ahead = true;
	g_clear_pointer(&reader->decoder, g_free);
}

static lzma_index *read_index(struct xz_reader *reader)
{
	struct xz_decoder *decoder = ensure_decoder(reader);
	lzma_stream *stream = &decoder->stream;
	lzma_index *index = NULL;
	lzma_ret status =
		lzma_file_info_decoder(stream, &index, MAX_INDEX_BYTES, reader->packed_size);

	while (status == LZMA_OK || status == LZMA_SEEK_NEEDED) {
		if (status == LZMA_SEEK_NEEDED) {
			decoder->input_offset = stream->seek_pos;
			stream->avail_in = 0;
		}
		if (!stream->avail_in && !refill(reader, decoder))
			return NULL;
		status = lzma_code(stream, LZMA_RUN);
	}
	return status == LZMA_STREAM_END ? index : NULL;
}

static bool list_blocks(struct xz_reader *reader, const lzma_index *index)
{
	const uint64_t size = lzma_index_uncompressed_size(index);
	lzma_index_iter iterator;

	if (!size || size > MAX_UNPACKED_BYTES ||
	    size > ALWAYS_ALLOWED_BYTES + MAX_RATIO * reader->packed_size)
		return false;
	reader->blocks = g_new0(struct xz_block, lzma_index_block_count(index) + 1);
	lzma_index_iter_init(&iterator, index);
	while (!lzma_index_iter_next(&iterator, LZMA_INDEX_ITER_NONEMPTY_BLOCK))
		reader->blocks[reader->block_count++] = (struct xz_block){
			.packed_start = iterator.block.compressed_file_offset,
			.start = iterator.block.uncompressed_file_offset,
			.check = iterator.stream.flags->check,
		};
	reader->blocks[reader->block_count].start = size;
	reader->tests_checksums = reader->block_count == 1;
	return true;
}

void xz_reader_set_fd(struct xz_reader *reader, int fd)
{
	reader->fd = fd;
}

struct xz_reader *xz_reader_new(int fd, uint64_t offset, uint64_t size)
{
	struct xz_reader *reader = g_new(struct xz_reader, 1);

	*reader = (struct xz_reader){ .fd = fd, .offset = offset, .packed_size = size };

	lzma_index *index = size <= MAX_UNPACKED_BYTES ? read_index(reader) : NULL;

	if (!index || !list_blocks(reader, index))
		g_clear_pointer(&reader, xz_reader_free);
	lzma_index_end(index, NULL);
	return reader;
}

void xz_reader_free(struct xz_reader *reader)
{
	if (!reader)
		return;
	xz_free_decoder(reader);
	for (size_t i = 0; i < reader->block_count; i++)
		g_free(reader->blocks[i].bytes);
	g_free(reader->blocks);
	g_free(reader);
}

uint64_t xz_block_start(const struct xz_reader *reader, size_t block)
{
	return reader->blocks[block].start;
}

uint64_t xz_size(const struct xz_reader *reader)
{
	return xz_block_start(reader, reader->block_count);
}

size_t xz_block_at(const struct xz_reader *reader, uint64_t offset)
{
	size_t low = 0;

	for (size_t count = reader->block_count; count > 1; count -= count / 2) {
		if (reader->blocks[low + count / 2].start <= offset)
			low += count / 2;
	}
	return low;
}

static uint32_t block_size(const struct xz_block *block)
{
	return block[1].start - block->start;
}

/* The header may ask for a dictionary of gigabytes, but no match reaches beyond the block. */
static void limit_dictionary(lzma_filter *filters, uint32_t size)
{
	for (lzma_filter *filter = filters; filter->id != LZMA_VLI_UNKNOWN; filter++) {
		lzma_options_lzma *options = filter->options;

		if (filter->id == LZMA_FILTER_LZMA2)
			options->dict_size = MIN(options->dict_size, MAX(size, MIB));
	}
}

static bool start_block(const struct xz_reader *reader, struct xz_decoder *decoder,
			struct xz_block *block)
{
	lzma_block *header = &decoder->header;

	decoder->block = block;
	decoder->input_offset = block->packed_start;
	block->decoded = 0;
	block->starts++;
	if (!refill(reader, decoder))
		return false;
	*header = (lzma_block){
		.version = 1,
		.header_size = lzma_block_header_size_decode(decoder->input[0]),
		.check = block->check,
		.filters = decoder->filters,
	};
	if (header->header_size > decoder->stream.avail_in ||
	    lzma_block_header_decode(header, NULL, decoder->input) != LZMA_OK)
		return false;
	decoder->stream.next_in += header->header_size;
	decoder->stream.avail_in -= header->header_size;
	header->uncompressed_size = block_size(block);
	header->ignore_check = !reader->tests_checksums;
	limit_dictionary(decoder->filters, block_size(block));

	const lzma_ret status = lzma_block_decoder(&decoder->stream, header);

	lzma_filters_free(decoder->filters, NULL);
	return status == LZMA_OK;
}

/* At the block's end, goes on through its checksum. */
static bool continue_block(const struct xz_reader *reader, struct xz_decoder *decoder,
			   uint32_t wanted)
{
	struct xz_block *block = decoder->block;
	lzma_stream *stream = &decoder->stream;
	const bool to_the_end = wanted == block_size(block);
	lzma_ret status = LZMA_OK;

	block->bytes = g_realloc(block->bytes, wanted);
	stream->next_out = block->bytes + block->decoded;
	stream->avail_out = wanted - block->decoded;
	while (status == LZMA_OK && (stream->avail_out || to_the_end)) {
		if (!stream->avail_in && !refill(reader, decoder))
			return false;
		status = lzma_code(stream, LZMA_RUN);
	}
	block->decoded = wanted;
	return status == (to_the_end ? LZMA_STREAM_END : LZMA_OK);
}

static bool decode(const struct xz_reader *reader, struct xz_decoder *decoder,
		   struct xz_block *block, uint32_t wanted)
{
	if (block->is_corrupt || wanted <= block->decoded)
		return !block->is_corrupt;
	if (decoder->block != block)
		block->is_corrupt = !start_block(reader, decoder, block);
	if (block->starts >= MAX_STARTS)
		wanted = block_size(block);
	else if (reader->reads_ahead && wanted > READ_AHEAD_BYTES)
		wanted = MIN(wanted + READ_AHEAD_BYTES, block_size(block));
	block->is_corrupt = block->is_corrupt || !continue_block(reader, decoder, wanted);
	return !block->is_corrupt;
}

bool xz_read(struct xz_reader *reader, uint64_t offset, void *buffer, size_t size)
{
	if (offset > xz_size(reader) || size > xz_size(reader) - offset)
		return false;
	for (struct xz_block *block = &reader->blocks[xz_block_at(reader, offset)]; size; block++) {
		const uint32_t inside = offset - block->start;
		const uint32_t length = MIN(size, block_size(block) - inside);

		if ((block->is_corrupt || inside + length > block->decoded) &&
		    !decode(reader, ensure_decoder(reader), block, inside + length))
			return false;
		buffer = mempcpy(buffer, block->bytes + inside, length);
		offset += length;
		size -= length;
	}
	return true;
}

void xz_finish_block(struct xz_reader *reader)
{
	struct xz_block *block = reader->decoder ? reader->decoder->block : NULL;

	if (block)
		decode(reader, reader->decoder, block, block_size(block));
}

/* A run of blocks, which threads take one at a time. */
struct batch {
	const struct xz_reader *reader;
	atomic_size_t next;
	size_t last;
	uint64_t end;
};

static void decode_batch(struct batch *batch, struct xz_decoder *decoder)
{
	for (size_t i; (i = batch->next++) <= batch->last;) {
		struct xz_block *block = &batch->reader->blocks[i];

		decode(batch->reader, decoder, block,
		       MIN(block_size(block), batch->end - block->start));
	}
}

static void help_with_batch(void *batch)
{
	struct xz_decoder decoder = { 0 };

	decode_batch(batch, &decoder);
	lzma_end(&decoder.stream);
}

static bool has_second_cpu(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) || CPU_COUNT(&cpus) > 1;
}

void xz_prepare(struct xz_reader *reader, uint64_t offset, uint64_t size)
{
	struct batch batch = { reader, xz_block_at(reader, offset),
			       xz_block_at(reader, offset + size - 1), offset + size };
	struct job helper = { 0 };
	uint64_t missing = 0;

	for (size_t i = batch.next; i < batch.last; i++)
		missing += block_size(&reader->blocks[i]) - reader->blocks[i].decoded;
	if (missing < MIN_SHARED_BYTES || !has_second_cpu())
		return;
	/* The helper may take over the block that this thread has half decoded. */
	ensure_decoder(reader)->block = NULL;
	job_start(&helper, help_with_batch, &batch);
	decode_batch(&batch, reader->decoder);
	job_wait(&helper);
}

bool xz_verify(struct xz_reader *reader)
{
	bool is_sound = true;

	for (size_t i = 0; !reader->tests_checksums && i < reader->block_count; i++)
		reader->blocks[i].decoded = 0;
	xz_free_decoder(reader);
	reader->tests_checksums = true;
	xz_prepare(reader, 0, xz_size(reader));
	for (size_t i = 0; is_sound && i < reader->block_count; i++)
		is_sound = decode(reader, ensure_decoder(reader), &reader->blocks[i],
				  block_size(&reader->blocks[i]));
	xz_free_decoder(reader);
	return is_sound;
}
