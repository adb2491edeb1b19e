/* Amounts as people type and read them. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Each failure is a usage error that shows the accepted forms. */
struct error *parse_count(const char *text, uint64_t *count);	/* 1000, 1,000, 10k */
struct error *parse_size(const char *text, uint64_t *bytes);	/* 4096, 64M, 1.5 GiB */
struct error *parse_duration(const char *text, uint64_t *ns);	/* 30, 30s, 250ms, 1m30s */
struct error *parse_percent(const char *text, double *percent); /* 30, 2.5% */

/* Returned by value, so that format_size(n).text can be an argument of printf. */
struct short_text {
	char text[32];
};

struct short_text format_count(uint64_t count); /* 1,234,567 */
struct short_text format_size(uint64_t bytes);	/* 48 B, 1.5 KiB, 212 MiB */
struct short_text format_duration(uint64_t ns); /* 12 ms, 8.4 s, 2m00s */
