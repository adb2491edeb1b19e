/*
 * The libelf.a and libdw.a of elfutils 0.192, as in Debian 13, call these functions but lack them.
 * They take no locks, since only one thread at a time uses any of our handles on a file.
 */
#include <search.h>
#include <stddef.h>

/* The start of elfutils' search_tree. Only these functions would use the rest, a lock. */
struct tree {
	void *root;
};

typedef int (*comparison)(const void *, const void *);

void *eu_tsearch(const void *key, struct tree *tree, comparison compare);
void *eu_tfind(const void *key, struct tree *tree, comparison compare);
void *eu_tdelete(const void *key, struct tree *tree, comparison compare);
void eu_search_tree_init(struct tree *tree);
void eu_tdestroy(struct tree *tree, void (*free_node)(void *));
void eu_search_tree_fini(struct tree *tree, void (*free_node)(void *))
	__attribute__((alias("eu_tdestroy")));

void *eu_tsearch(const void *key, struct tree *tree, comparison compare)
{
	return tsearch(key, &tree->root, compare);
}

void *eu_tfind(const void *key, struct tree *tree, comparison compare)
{
	return tfind(key, &tree->root, compare);
}

void *eu_tdelete(const void *key, struct tree *tree, comparison compare)
{
	return tdelete(key, &tree->root, compare);
}

void eu_search_tree_init(struct tree *tree)
{
	tree->root = NULL;
}

void eu_tdestroy(struct tree *tree, void (*free_node)(void *))
{
	tdestroy(tree->root, free_node);
	eu_search_tree_init(tree);
}
