#include "report/view/stack_index.h"

#define BLOCK_LINKS 4096

struct stack_index *stack_index_new(void)
{
	struct stack_index *index = g_new(struct stack_index, 1);

	index->links = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(struct indexed_link)), 1);
	index->blocks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	index->pending = g_ptr_array_new();
	return index;
}

void stack_index_free(struct stack_index *index)
{
	if (!index)
		return;
	g_array_unref(index->links);
	g_hash_table_unref(index->blocks);
	g_ptr_array_unref(index->pending);
	g_free(index);
}

/* A view's links lie side by side, so hashing blocks of them saves a cache miss for each. */
static uint32_t *number_of(struct stack_index *index, const struct view_stack *link)
{
	const uintptr_t position = (uintptr_t)link / sizeof(*link);
	void *key = GSIZE_TO_POINTER(position / BLOCK_LINKS);
	uint32_t *block = g_hash_table_lookup(index->blocks, key);

	if (!block) {
		block = g_new0(uint32_t, BLOCK_LINKS);
		g_hash_table_insert(index->blocks, key, block);
	}
	return &block[position % BLOCK_LINKS];
}

uint32_t stack_index_add(struct stack_index *index, const struct view_stack *stack)
{
	uint32_t number = 0;

	for (; stack && !(number = *number_of(index, stack)); stack = stack->caller)
		g_ptr_array_add(index->pending, (void *)stack);
	while (index->pending->len) {
		const struct view_stack *next =
			g_ptr_array_steal_index_fast(index->pending, index->pending->len - 1);
		const struct indexed_link link = { next->frame, number };

		*number_of(index, next) = number = index->links->len;
		g_array_append_val(index->links, link);
	}
	return number;
}
