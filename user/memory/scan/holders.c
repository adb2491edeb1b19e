#include "memory/scan/holders.h"

#define MAX_PATH_STEPS 12
/* Past this many holders, further blocks are grouped directly under their roots. */
#define MAX_DETAILED_HOLDERS 20000
#define MAX_HOLDERS (1 << 24)
#define MAX_REMEMBERED_STEPS (1 << 18)
#define MIN_QUEUE_CAPACITY 1024
#define PREFETCH_DISTANCE ((size_t)16)
#define MIN_SORTED_VISITS (1 << 14)
#define MAX_SORTED_VISITS (1 << 18)
#define SORT_BUCKETS 4096

/* A block that a pointer has been found to, and where that pointer is. */
struct visit {
	uint32_t block;
	uint32_t parent : 24;
	uint32_t word : 8;
};

struct visit_queue {
	struct visit *visits;
	size_t capacity; /* 0, or a power of two */
	size_t head, tail;
};

/* From a parent, a word and a type to a holder. */
struct holder_step {
	uint64_t key;
	uint32_t holder; /* plus 1 */
	uint32_t blocks; /* that its holder does not count yet */
};

struct holder_tree {
	struct heap_graph *graph;
	GArray *holders;
	struct flat_table roots;    /* struct holder_step, by name */
	struct flat_table children; /* struct holder_step, by the child's own type */
	struct flat_table steps;    /* the same by a block's exact type, with lists folded */
	uint64_t *marks;
	uint64_t unmarked;
	struct visit *sorted;	     /* room for MAX_SORTED_VISITS, once it is needed */
	struct visit_queue marked;   /* whose own pointers are yet to be followed */
	struct visit_queue interior; /* not yet marked, in case a pointer to their start turns up */
};

static struct holder *holder_at(const struct holder_tree *tree, uint32_t index)
{
	return &g_array_index(tree->holders, struct holder, index);
}

static uint32_t add_holder(struct holder_tree *tree, struct holder holder)
{
	return g_array_append_val(tree->holders, holder)->len - 1;
}

static uint32_t add_root(struct holder_tree *tree, enum block_fate fate, uint32_t name)
{
	return add_holder(tree, (struct holder){ .parent = NO_HOLDER,
						 .root = tree->holders->len,
						 .root_name = name,
						 .offset = ANY_OFFSET,
						 .fate = fate });
}

static uint64_t *bitmap_new(const struct heap_graph *graph)
{
	return g_new0(uint64_t, graph->node_count / 64 + 1);
}

static bool has_bit(const uint64_t *bitmap, uint32_t bit)
{
	return bitmap[bit / 64] >> bit % 64 & 1;
}

static void set_bit(uint64_t *bitmap, uint32_t bit)
{
	bitmap[bit / 64] |= UINT64_C(1) << bit % 64;
}

struct holder_tree *holder_tree_new(struct heap_graph *graph)
{
	struct holder_tree *tree = g_new0(struct holder_tree, 1);

	tree->graph = graph;
	tree->holders = g_array_new(false, false, sizeof(struct holder));
	tree->marks = bitmap_new(graph);
	tree->unmarked = graph->node_count;
	add_root(tree, FATE_LOST, 0);
	add_root(tree, FATE_UNSURE, 0);
	add_root(tree, FATE_HELD, 0);
	add_root(tree, FATE_HELD, 0);
	return tree;
}

void holder_tree_free(struct holder_tree *tree)
{
	if (!tree)
		return;
	FOR_EACH(struct holder, holder, tree->holders)
		histogram_clear(&holder->sizes);
	g_array_unref(tree->holders);
	flat_clear(&tree->roots);
	flat_clear(&tree->children);
	flat_clear(&tree->steps);
	g_free(tree->marks);
	g_free(tree->sorted);
	g_free(tree->marked.visits);
	g_free(tree->interior.visits);
	g_free(tree);
}

uint32_t holder_tree_root(struct holder_tree *tree, uint32_t root_name)
{
	struct holder_step *root =
		FLAT_ENSURE(&tree->roots, struct holder_step, root_name + UINT64_C(1));

	if (!root->holder)
		root->holder = add_root(tree, FATE_HELD, root_name) + 1;
	return root->holder - 1;
}

static struct visit *queue_at(const struct visit_queue *queue, size_t position)
{
	return &queue->visits[position & (queue->capacity - 1)];
}

/* In a full ring the visits before the head are the newest, and move up behind the others. */
static G_GNUC_NO_INLINE bool queue_grow(struct heap_graph *graph, struct visit_queue *queue)
{
	const size_t count = queue->capacity, capacity = MAX(2 * count, MIN_QUEUE_CAPACITY);

	if (!heap_graph_reserve(graph, (capacity - count) * sizeof(struct visit)))
		return false;
	queue->visits = g_renew(struct visit, queue->visits, capacity);
	queue->head = count ? queue->head & (count - 1) : 0;
	queue->tail = queue->head + count;
	memcpy(queue->visits + count, queue->visits, queue->head * sizeof(struct visit));
	queue->capacity = capacity;
	return true;
}

static inline void queue_push(struct holder_tree *tree, struct visit_queue *queue,
			      struct visit visit)
{
	if (G_LIKELY(queue->tail - queue->head < queue->capacity) || queue_grow(tree->graph, queue))
		*queue_at(queue, queue->tail++) = visit;
}

static inline void follow(struct holder_tree *tree, uint32_t edge, uint32_t parent, uint8_t word)
{
	const struct visit visit = { edge_block(edge), parent, word };

	if (has_bit(tree->marks, visit.block))
		return;
	if (edge & EDGE_IS_INTERIOR) {
		queue_push(tree, &tree->interior, visit);
		return;
	}
	set_bit(tree->marks, visit.block);
	tree->unmarked--;
	queue_push(tree, &tree->marked, visit);
}

void holder_tree_add(struct holder_tree *tree, uint32_t root, uint32_t edge)
{
	follow(tree, edge, root, ANY_WORD);
}

static uint64_t step_key(uint32_t parent, uint8_t word, uint32_t type)
{
	return ((uint64_t)parent << 32 | (uint64_t)word << 24 | type) + 1;
}

static bool is_same_type(struct block_type a, struct block_type b)
{
	return a.class == b.class && a.shape == b.shape && a.size == b.size;
}

/* What a block has in common with the others of its holder. Only structs are told apart by size. */
static struct block_type general_type(const struct holder *parent, struct block_type type)
{
	if (shape_is_python(parent->type.shape) && parent->type.shape != SHAPE_PYTHON_CONTENTS &&
	    !type.class)
		return (struct block_type){ parent->type.class, SHAPE_PYTHON_CONTENTS, 0 };
	/* The last node of a list, like the leaves of a tree, has no pointers to show its shape. */
	if (parent->type.shape == SHAPE_STRUCT && parent->type.size == type.size &&
	    (type.shape == SHAPE_DATA || type.shape == SHAPE_ZEROS) && parent->is_linked)
		return parent->type;
	if (type.shape != SHAPE_STRUCT)
		type.size = 0;
	return type;
}

/* The step of the path that has this type already. Size alone is no evidence across an object. */
static uint32_t find_repeat(const struct holder_tree *tree, uint32_t index, struct block_type type)
{
	for (const struct holder *step; (step = holder_at(tree, index))->parent != NO_HOLDER;
	     index = step->parent) {
		if (is_same_type(step->type, type))
			return index;
		if (!type.class && (type.shape != SHAPE_STRUCT || step->type.class))
			break;
	}
	return NO_HOLDER;
}

static uint32_t ensure_child(struct holder_tree *tree, uint32_t parent, uint8_t word,
			     struct block_type type)
{
	uint32_t root = parent, steps = 0;

	for (; holder_at(tree, root)->parent != NO_HOLDER; steps++)
		root = holder_at(tree, root)->parent;

	const uint32_t type_index = heap_graph_type_index(tree->graph, type);

	if (!FLAT_FIND(&tree->children, struct holder_step, step_key(parent, word, type_index)) &&
	    (steps == MAX_PATH_STEPS || tree->holders->len >= MAX_DETAILED_HOLDERS)) {
		parent = steps == MAX_PATH_STEPS ? holder_at(tree, parent)->parent : root;
		word = ANY_WORD;
	}

	struct holder_step *child = FLAT_ENSURE(&tree->children, struct holder_step,
						step_key(parent, word, type_index));

	tree->graph->is_over_limit |= tree->holders->len >= MAX_HOLDERS;
	if (!child->holder)
		child->holder =
			1 + add_holder(tree, (struct holder){ .parent = parent,
							      .root = root,
							      .offset = word == ANY_WORD
										? ANY_OFFSET
										: word * WORD_BYTES,
							      .fate = holder_at(tree, root)->fate,
							      .type = type });
	return child->holder - 1;
}

static G_GNUC_NO_INLINE uint32_t choose_holder(struct holder_tree *tree, struct visit visit,
					       uint32_t exact_type)
{
	const struct block_type type =
		general_type(holder_at(tree, visit.parent),
			     g_array_index(tree->graph->types, struct block_type, exact_type));
	const uint32_t repeat = find_repeat(tree, visit.parent, type);

	/* An offset in one of Python's own structures would mean nothing to its user. */
	const uint8_t word =
		shape_is_python(holder_at(tree, visit.parent)->type.shape) ? ANY_WORD : visit.word;

	if (repeat == NO_HOLDER)
		return ensure_child(tree, visit.parent, word, type);
	holder_at(tree, repeat)->is_linked = true;
	return repeat;
}

static G_GNUC_NO_INLINE void flush_steps(struct holder_tree *tree)
{
	FLAT_EACH(&tree->steps, const struct holder_step, step) {
		const uint32_t type = (step->key - 1) % (1 << 24);
		const uint64_t size =
			g_array_index(tree->graph->types, struct block_type, type).size;
		struct holder *holder = holder_at(tree, step->holder - 1);

		holder->blocks += step->blocks;
		holder->bytes += step->blocks * size;
		histogram_add(&holder->sizes, size_bin(size), step->blocks);
	}
	flat_clear(&tree->steps);
}

/* Returns the block's holder. */
static inline uint32_t count_block(struct holder_tree *tree, struct visit visit, uint32_t type)
{
	if (G_UNLIKELY(tree->steps.count > MAX_REMEMBERED_STEPS))
		flush_steps(tree);

	struct holder_step *step = FLAT_ENSURE(&tree->steps, struct holder_step,
					       step_key(visit.parent, visit.word, type));

	if (G_UNLIKELY(!step->holder))
		step->holder = choose_holder(tree, visit, type) + 1;
	step->blocks++;
	return step->holder - 1;
}

/* Counts a marked block and follows its pointers. The link is then free to hold its holder. */
static inline __attribute__((always_inline)) void expand(struct holder_tree *tree,
							 struct visit visit)
{
	const struct heap_graph *graph = tree->graph;
	struct graph_node *node = &graph->nodes[visit.block];
	const uint32_t index = count_block(tree, visit, node->type);
	const struct block_type type = g_array_index(graph->types, struct block_type, node->type);
	const uint8_t only_word = node->word;
	const uint8_t *word =
		node->link & EDGE_IS_LAST ? &only_word : listed_words(graph, node->link);

	FOR_EACH_EDGE(edge, graph, node)
		follow(tree, *edge, index, type.shape == SHAPE_ARRAY ? ANY_WORD : *word++);
	node->link = index;
}

/* Takes visits from the queue, and puts them roughly in the order of their blocks. */
static void sort_visits(struct holder_tree *tree, size_t count)
{
	struct visit_queue *queue = &tree->marked;
	const unsigned shift = g_bit_storage(tree->graph->node_count / SORT_BUCKETS);
	uint32_t starts[SORT_BUCKETS + 1] = { 0 };

	tree->sorted = tree->sorted ?: g_new(struct visit, MAX_SORTED_VISITS);
	for (size_t i = 0; i < count; i++)
		starts[(queue_at(queue, queue->head + i)->block >> shift) + 1]++;
	for (size_t i = 1; i < SORT_BUCKETS; i++)
		starts[i] += starts[i - 1];
	for (size_t i = 0; i < count; i++) {
		const struct visit visit = *queue_at(queue, queue->head++);

		tree->sorted[starts[visit.block >> shift]++] = visit;
	}
}

/* In the order of the queue, nearly every node, edge and mark would miss the cache. */
static G_GNUC_NO_INLINE void expand_in_order(struct holder_tree *tree, size_t count)
{
	const struct heap_graph *graph = tree->graph;

	sort_visits(tree, count);
	for (size_t i = 0; i < count && !graph->is_over_limit; i++) {
		const struct visit *visit = &tree->sorted[i];

		if (i + 2 * PREFETCH_DISTANCE < count) {
			const uint32_t link = graph->nodes[visit[PREFETCH_DISTANCE].block].link;

			__builtin_prefetch(&graph->nodes[visit[2 * PREFETCH_DISTANCE].block]);
			if (!(link & EDGE_IS_LAST)) {
				__builtin_prefetch(listed_edges(graph, link));
				__builtin_prefetch(listed_words(graph, link));
			}
		}
		expand(tree, *visit);
	}
}

void holder_tree_mark_by_starts(struct holder_tree *tree)
{
	struct visit_queue *queue = &tree->marked;
	size_t level_left = 0; /* of the visits that are equally far from their roots */

	while (queue->head != queue->tail && !tree->graph->is_over_limit) {
		level_left = level_left ?: queue->tail - queue->head;

		const size_t count =
			level_left < MIN_SORTED_VISITS ? 1 : MIN(level_left, MAX_SORTED_VISITS);

		level_left -= count;
		if (count > 1)
			expand_in_order(tree, count);
		else
			expand(tree, *queue_at(queue, queue->head++));
	}
}

void holder_tree_mark(struct holder_tree *tree)
{
	struct visit_queue *interior = &tree->interior;

	holder_tree_mark_by_starts(tree);
	while (interior->head != interior->tail && !tree->graph->is_over_limit) {
		while (interior->head != interior->tail) {
			const struct visit visit = *queue_at(interior, interior->head++);

			follow(tree, visit.block, visit.parent, visit.word);
		}
		holder_tree_mark_by_starts(tree);
	}
}

/* The first unmarked block from this one on; node_count or more if there is none. */
static uint32_t next_unmarked(const struct holder_tree *tree, uint32_t block)
{
	uint64_t unmarked;

	for (; block < tree->graph->node_count; block = (block | 63) + 1)
		if ((unmarked = ~tree->marks[block / 64] >> block % 64))
			return block + __builtin_ctzll(unmarked);
	return block;
}

#define FOR_EACH_UNMARKED(block, tree)                                                     \
	for (uint32_t block = next_unmarked(tree, 0); (block) < (tree)->graph->node_count; \
	     (block) = next_unmarked(tree, (block) + 1))

static bool is_wanted(const struct heap_graph *graph, uint32_t block, enum unmarked_blocks which)
{
	return which == UNMARKED_ALL ||
	       heap_graph_type_of(graph, block).shape == SHAPE_PYTHON_COLLECTED;
}

void holder_tree_mark_rest(struct holder_tree *tree, uint32_t root, enum unmarked_blocks which)
{
	const struct heap_graph *graph = tree->graph;

	if (!tree->unmarked)
		return;

	g_autofree uint64_t *has_referrer = bitmap_new(graph);

	FOR_EACH_UNMARKED(block, tree)
		FOR_EACH_EDGE(edge, graph, &graph->nodes[block])
			set_bit(has_referrer, edge_block(*edge));
	FOR_EACH_UNMARKED(block, tree)
		if (!has_bit(has_referrer, block) && is_wanted(graph, block, which))
			holder_tree_add(tree, root, block);
	holder_tree_mark(tree);
	/* What is left are cycles, and the blocks that hang from them. Those with pointers go
	 * first. */
	for (int wants_pointers = 1; wants_pointers >= 0; wants_pointers--)
		FOR_EACH_UNMARKED(block, tree) {
			if ((wants_pointers && graph->nodes[block].link == NO_LINK) ||
			    !is_wanted(graph, block, which))
				continue;
			holder_tree_add(tree, root, block);
			holder_tree_mark(tree);
		}
}

bool holder_tree_is_marked(const struct holder_tree *tree, uint32_t block)
{
	return has_bit(tree->marks, block);
}

uint64_t holder_tree_unmarked(const struct holder_tree *tree)
{
	return tree->unmarked;
}

uint32_t holder_tree_holder_of(const struct holder_tree *tree, uint32_t block)
{
	return tree->graph->nodes[block].link;
}

const GArray *holder_tree_holders(struct holder_tree *tree)
{
	flush_steps(tree);
	return tree->holders;
}
