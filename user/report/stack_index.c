#include "report/stack_index.h"

struct stack_index *stack_index_new(void)
{
	struct stack_index *index = g_new(struct stack_index, 1);

	index->links = g_array_set_size(g_array_new(FALSE, TRUE, sizeof(struct indexed_link)), 1);
	index->numbers = g_hash_table_new(NULL, NULL);
	index->pending = g_ptr_array_new();
	return index;
}

void stack_index_free(struct stack_index *index)
{
	if (!index)
		return;
	g_array_unref(index->links);
	g_hash_table_unref(index->numbers);
	g_ptr_array_unref(index->pending);
	g_free(index);
}

uint32_t stack_index_add(struct stack_index *index, const struct view_stack *stack)
{
	uint32_t number = 0;

	for (; stack; stack = stack->caller) {
		number = GPOINTER_TO_UINT(g_hash_table_lookup(index->numbers, stack));
		if (number)
			break;
		g_ptr_array_add(index->pending, (void *)stack);
	}
	while (index->pending->len) {
		const struct view_stack *next =
			g_ptr_array_steal_index_fast(index->pending, index->pending->len - 1);
		const struct indexed_link link = { next->frame, number };

		number = index->links->len;
		g_array_append_val(index->links, link);
		g_hash_table_insert(index->numbers, (void *)next, GUINT_TO_POINTER(number));
	}
	return number;
}
