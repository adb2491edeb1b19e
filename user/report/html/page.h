/* The self-contained page: the files in page/, around the data that its script shows. */
#pragma once

#include "report/export/json_writer.h"
#include "report/findings/findings.h"
#include "report/view/stack_index.h"

/* Between page_begin() and page_end(), the data's outermost object is open. */
struct page {
	struct json_writer json;
	struct stack_index *stacks;
	uint64_t sites_written;
	FILE *out;
	char *tail;
	struct {
		struct json_writer outer;
		char *text;
		size_t size;
	} packing;
};

/* The page opens on the given metric. */
void page_begin(struct page *page, const struct profile *profile, enum metric metric, FILE *out);
void page_end(struct page *page);

/* The one value that is written between these two goes into the data compressed, as a string. */
void page_begin_packed(struct page *page);
void page_end_packed(struct page *page, const char *key);

/* Any bytes, made printable. */
void page_text(struct page *page, const char *key, const char *text);
/* Writes its number among the page's stacks. */
void page_stack(struct page *page, const char *key, const struct view_stack *stack);
/* Writes the arrays "stack" and "culprit", given where each site has its struct view_call. */
void page_call_columns(struct page *page, GArray *sites, size_t call_offset);
/* Frees the findings. */
void page_findings(struct page *page, GArray *findings);
