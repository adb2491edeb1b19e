/* Random access to xz data in a file. A block is decoded only as far as it is read, and kept. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct xz_reader;

/* NULL if the data is not xz, or would unpack to an absurd size. fd must outlive the reader. */
struct xz_reader *xz_reader_new(int fd, uint64_t offset, uint64_t size);
/* Another descriptor of the same file, or -1. */
void xz_reader_set_fd(struct xz_reader *reader, int fd);
void xz_reader_free(struct xz_reader *reader);

/* Sizes and offsets below are those of the unpacked data. */
uint64_t xz_size(const struct xz_reader *reader);
bool xz_read(struct xz_reader *reader, uint64_t offset, void *buffer, size_t size);

/* Reading is cheapest at the start of a block. */
size_t xz_block_at(const struct xz_reader *reader, uint64_t offset);
uint64_t xz_block_start(const struct xz_reader *reader, size_t block);

/* For a range that is about to be read: decodes it now, if a second thread can help. */
void xz_prepare(struct xz_reader *reader, uint64_t offset, uint64_t size);
/* Decodes the rest of the block that was read last, so that the block need not be restarted. */
void xz_finish_block(struct xz_reader *reader);
/* Frees the decoder until it is needed again. */
void xz_free_decoder(struct xz_reader *reader);
/* Decodes everything and tests every checksum. xz_read() tests only a lone block's. */
bool xz_verify(struct xz_reader *reader);
