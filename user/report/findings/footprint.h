/* Findings on the memory outside malloc's blocks, and on the cgroup's limit. */
#pragma once

#include "report/findings/findings.h"

/*
 * Each cause of growth that the readings show: threads, shared memory, descriptors, copied pages
 * and mapped files. Returns the bytes a minute of RSS that those account for.
 */
uint64_t findings_add_footprint_growth(GArray *findings, const struct process *process);
/* Whether one of those causes is a leak. */
bool process_footprint_leaks(const struct process *process);
/* When the memory limit will be reached, or that it is near. */
void findings_add_limit(GArray *findings, const struct process *process);
/* What several running processes take together, and whether they copy each other's pages. */
void findings_add_tree_footprint(GArray *findings, const struct view *view);
/* What `explain` says. Returns a new array, as findings_new() does. */
GArray *findings_about_explained(const struct view *view, const struct process *process);

/* "the memfd pixels", "the file /var/db". The caller frees it. */
char *memory_group_phrase(const struct memory_group *group);
/* "memfd", "tmpfs file" */
const char *memory_kind_noun(enum memory_kind kind);
