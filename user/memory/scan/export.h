/* Puts a scan into a profile. The path to each holder becomes a stack, and its blocks a site. */
#pragma once

#include "memory/scan/scan.h"
#include "profile/profile.h"

/* Sets only the summary's figures and its doubt. */
void heap_scan_totals(const struct heap_scan *scan, struct scan_summary *summary);
/* Makes an empty profile that of a scan with names, and returns its one process. */
struct process *heap_scan_export(const struct heap_scan *scan, struct profile *profile);
