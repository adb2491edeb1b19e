/*
 * A file that appears whole or not at all, private to its owner; under sudo that is the user who
 * asked. A device or pipe is written in place, and "-" or NULL is standard output.
 */
#pragma once

#include <stdio.h>

#include "base/cleanup.h"
#include "base/safe_path.h"

struct output;

struct error *output_open(const char *path, struct output **out);
/* Replaces whatever is there, so a link or pipe that was put there does no harm. */
struct error *output_replace(const struct safe_path *location, const char *shown_path,
			     struct output **out);
/* The path with its links resolved; NULL for an output that is written in place. */
const struct safe_path *output_path(const struct output *output);
FILE *output_stream(const struct output *output);
/* Whether the two outputs write to the same file. */
bool output_shares_file(const struct output *output, FILE *other);
/* Reports any earlier write error. On failure a file that was at the path is untouched. */
struct error *output_commit(struct output *output);
/* Without a commit, leaves nothing behind. */
void output_free(struct output *output);
DEFINE_AUTO(output, output_free)
