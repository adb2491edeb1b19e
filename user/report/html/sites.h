/* The figures of sites, as the page's script reads them. */
#pragma once

#include "report/html/page.h"

/* Writes the object "sites", from an array of struct view_site. */
void html_write_sites(struct page *page, const struct view *view, GArray *sites);
