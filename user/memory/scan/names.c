#include "memory/scan/names.h"

struct scan_names {
	struct process_memory *memory;
};

struct scan_names *scan_names_new(struct process_memory *memory,
				  G_GNUC_UNUSED const GArray *threads,
				  G_GNUC_UNUSED const char *const *symbol_folders)
{
	return g_memdup2(&(struct scan_names){ memory }, sizeof(struct scan_names));
}

void scan_names_free(struct scan_names *names)
{
	g_free(names);
}

uint32_t scan_names_class(G_GNUC_UNUSED struct scan_names *names, G_GNUC_UNUSED uint64_t first_word)
{
	return NO_CLASS;
}

uint32_t scan_names_root(G_GNUC_UNUSED struct scan_names *names, const struct root *root,
			 G_GNUC_UNUSED uint64_t address, uint64_t *until)
{
	*until = root->range.end;
	return root->kind;
}
