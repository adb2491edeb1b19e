#include "memory/scan/graph.h"

#include "base/huge_pages.h"
#include "base/job.h"
#include "memory/scan/chunk_links.h"
#include "memory/scan/python/references.h"
#include "memory/scan/python/view.h"

#define CACHE_SLOTS 1024
#define MIN_EDGE_CAPACITY 4096
#define MIN_ARRAY_POINTERS 8
#define MIN_TEXT_LENGTH 4
#define TEXT_PROBE_BYTES 16
#define CLASS_PROBE_BYTES ((PYTHON_MAX_HEADER_WORDS + PYTHON_OBJECT_WORDS) * WORD_BYTES)

struct type_index {
	uint64_t key;
	uint32_t index; /* plus 1 */
};

/* What the readers of all parts share. The lock guards the names and the graph's types. */
struct graph_reading {
	struct heap_graph *graph;
	const struct heap_snapshot *snapshot;
	struct scan_names *names;
	uint64_t lowest_file_address;
	GMutex lock;
};

struct cached_number {
	uint64_t key;
	uint32_t number;
};

struct cached_python_type {
	uint64_t address;
	struct python_type type;
};

struct graph_reader {
	struct graph_reading *shared;
	struct pointer_stream *stream;
	struct edge_list edges;
	uint32_t first_link;
	size_t next_pointer;	     /* in the stream's window */
	struct python_object object; /* in the current block */
	struct cached_number classes[CACHE_SLOTS];
	struct cached_number types[CACHE_SLOTS];
	struct cached_python_type python_types[CACHE_SLOTS];
};

static uint64_t type_key(struct block_type type)
{
	return (uint64_t)type.class << 44 | (type.size / WORD_BYTES) << 4 | (type.shape + 1);
}

uint32_t heap_graph_type_index(struct heap_graph *graph, struct block_type type)
{
	struct type_index *known =
		FLAT_ENSURE(&graph->type_indexes, struct type_index, type_key(type));

	if (!known->index)
		known->index = g_array_append_val(graph->types, type)->len;
	return known->index - 1;
}

static uint32_t type_index_of(struct graph_reader *reader, struct block_type type)
{
	const uint64_t key = type_key(type);
	struct cached_number *known = &reader->types[flat_hash(key) >> 32 & (CACHE_SLOTS - 1)];

	if (G_UNLIKELY(known->key != key)) {
		g_mutex_lock(&reader->shared->lock);
		*known = (struct cached_number){ key, heap_graph_type_index(reader->shared->graph,
									    type) };
		g_mutex_unlock(&reader->shared->lock);
	}
	return known->number;
}

bool heap_graph_reserve(struct heap_graph *graph, uint64_t bytes)
{
	if (atomic_fetch_sub(&graph->spare_bytes, bytes) < (int64_t)bytes)
		graph->is_over_limit = true;
	return !graph->is_over_limit;
}

static bool make_room_for_edges(struct heap_graph *graph, struct edge_list *list, size_t count)
{
	if (G_LIKELY(list->count + count <= list->capacity))
		return true;

	const size_t more = list->capacity / 8 + count + MIN_EDGE_CAPACITY;

	graph->is_over_limit |= list->capacity + more >= EDGES_PER_PART;
	if (!heap_graph_reserve(graph, more * (sizeof(*list->edges) + sizeof(*list->words))))
		return false;
	list->capacity += more;
	list->edges = g_renew(uint32_t, list->edges, list->capacity);
	list->words = g_renew(uint8_t, list->words, list->capacity);
	return true;
}

static uint32_t class_of(struct graph_reader *reader, uint64_t first_word)
{
	struct graph_reading *shared = reader->shared;

	if (first_word % WORD_BYTES || first_word < shared->lowest_file_address ||
	    first_word >= ADDRESS_LIMIT)
		return NO_CLASS;

	struct cached_number *known =
		&reader->classes[flat_hash(first_word) >> 32 & (CACHE_SLOTS - 1)];

	if (known->key == first_word)
		return known->number;

	const struct area *area = smaps_find(&shared->snapshot->memory->smaps, first_word);

	if (!area || !area->mapping.inode)
		return NO_CLASS;
	g_mutex_lock(&shared->lock);
	*known = (struct cached_number){ first_word, scan_names_class(shared->names, first_word) };
	g_mutex_unlock(&shared->lock);
	return known->number;
}

static struct python_type python_type_at(struct graph_reader *reader, uint64_t address)
{
	struct graph_reading *shared = reader->shared;
	struct cached_python_type *known =
		&reader->python_types[flat_hash(address) >> 32 & (CACHE_SLOTS - 1)];

	if (known->address == address)
		return known->type;
	if (!scan_names_may_be_python_type(shared->names, shared->snapshot->listing.blocks,
					   address))
		return (struct python_type){ NO_CLASS };
	g_mutex_lock(&shared->lock);
	*known = (struct cached_python_type){ address,
					      scan_names_python_type(shared->names, address) };
	g_mutex_unlock(&shared->lock);
	return known->type;
}

/* For a block that starts in the window. */
static bool look_for_python_object(struct graph_reader *reader, struct address_range block,
				   struct block_type *type)
{
	const struct pointer_stream *stream = reader->stream;
	const uint32_t first = (block.start - stream->window.start) / WORD_BYTES;
	const uint64_t count = (MIN(block.end, stream->window.end) - block.start) / WORD_BYTES;

	for (uint32_t at = 0; at <= PYTHON_MAX_HEADER_WORDS && at + PYTHON_OBJECT_WORDS <= count;
	     at += PYTHON_LINK_WORDS) {
		const uint64_t *object = &stream->words[first + at];

		if (!python_is_alive(object[0]))
			continue;

		const struct python_type found = python_type_at(reader, object[1]);

		if (!found.class || found.header_words != at)
			continue;
		type->class = found.class;
		type->shape = found.is_collected ? SHAPE_PYTHON_COLLECTED : SHAPE_PYTHON;
		reader->object = python_object_in(block.start, &stream->words[first], count, found);
		return true;
	}
	return false;
}

static size_t text_length(const uint8_t *bytes, uint64_t size)
{
	size_t length = 0;

	while (length < size && (g_ascii_isprint(bytes[length]) || g_ascii_isspace(bytes[length])))
		length++;
	return length;
}

static bool starts_with_text(const uint8_t *bytes, uint64_t size)
{
	size = MIN(size, TEXT_PROBE_BYTES);

	const size_t length = text_length(bytes, size);

	return length == size || (length >= MIN_TEXT_LENGTH && !bytes[length]);
}

/* A text's last letters and the upper bytes of a stale pointer may add up to a block's address. */
static bool ends_text(const struct pointer_stream *stream, uint64_t block_start, uint8_t word)
{
	if (block_start < stream->window.start || word == ANY_WORD)
		return false;

	const uint8_t *bytes = (const uint8_t *)stream->words + block_start - stream->window.start;
	const size_t length = text_length(bytes, (word + 1) * WORD_BYTES);

	return length / WORD_BYTES == word && !bytes[length];
}

static bool is_zero(const uint64_t *words, uint64_t size)
{
	for (size_t i = 0; i < size / WORD_BYTES; i++)
		if (words[i])
			return false;
	return true;
}

/* Appends the edges in the window's part of a block. Pointers to the block itself are left out. */
static void take_edges(struct graph_reader *reader, const struct block_walk *block)
{
	struct edge_list *list = &reader->edges;
	const struct pointer_stream *stream = reader->stream;
	const int64_t first_word = (int64_t)(block->range.start - stream->window.start) / 8;
	const int64_t end_word = (int64_t)(block->range.end - stream->window.start) / 8;
	size_t next = reader->next_pointer, count = list->count;
	uint32_t previous = NO_BLOCK;

	for (; next < stream->pointer_count && stream->pointers[next].word < end_word; next++) {
		const struct found_pointer pointer = stream->pointers[next];

		if (pointer.word < first_word || pointer.edge == previous ||
		    edge_block(pointer.edge) == block->number)
			continue;
		if (pointer.edge & EDGE_IS_INTERIOR && reader->shared->snapshot->has_run &&
		    may_be_chunk_link(stream, pointer))
			continue;
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): move_window() made room */
		list->edges[count] = previous = pointer.edge;
		list->words[count++] = MIN(pointer.word - first_word, ANY_WORD);
	}
	reader->next_pointer = next;
	list->count = count;
}

/* Takes the class and shape from the window's part of a block. Call it before take_edges(). */
static void look_at_contents(struct graph_reader *reader, struct address_range block,
			     struct block_type *type)
{
	const struct pointer_stream *stream = reader->stream;
	const uint64_t start = MAX(block.start, stream->window.start);
	const uint64_t size = MIN(block.end, stream->window.end) - start;
	const uint64_t *words = &stream->words[(start - stream->window.start) / WORD_BYTES];
	const bool starts_with_edge =
		reader->next_pointer < stream->pointer_count &&
		&stream->words[stream->pointers[reader->next_pointer].word] == words;

	if (start == block.start && reader->shared->snapshot->python &&
	    look_for_python_object(reader, block, type))
		return;
	if (start == block.start && !starts_with_edge)
		type->class = class_of(reader, *words);
	if (start == block.start && starts_with_text((const uint8_t *)words, size))
		type->shape = SHAPE_TEXT;
	else if (type->shape == SHAPE_ZEROS && !is_zero(words, size))
		type->shape = SHAPE_DATA;
}

static bool move_window(struct graph_reader *reader, const struct block_walk *block, uint64_t start)
{
	reader->next_pointer = 0;
	if (pointer_stream_load_listed(reader->stream, start,
				       MAX(block->extent->end, block->range.end)) &&
	    make_room_for_edges(reader->shared->graph, &reader->edges,
				reader->stream->pointer_count))
		return true;
	reader->stream->window = (struct address_range){ 0 };
	return false;
}

static enum block_shape shape_with_pointers(uint64_t size, size_t edges)
{
	const bool is_dense = edges >= MIN_ARRAY_POINTERS && 2 * edges * WORD_BYTES > size;

	return is_dense || size > ANY_WORD * WORD_BYTES ? SHAPE_ARRAY : SHAPE_STRUCT;
}

static void read_block(struct graph_reader *reader, const struct block_walk *block)
{
	struct edge_list *list = &reader->edges;
	const size_t first_edge = list->count;
	const struct address_range *window = &reader->stream->window;
	struct graph_node node = { .link = reader->first_link + first_edge };
	struct block_type type = { NO_CLASS, SHAPE_ZEROS, block->range.end - block->range.start };

	reader->object = (struct python_object){ 0 };
	/* The words that tell a block's class must be in one window. */
	if (MIN(block->range.end, block->range.start + CLASS_PROBE_BYTES) > window->end)
		reader->stream->window.end = 0;
	for (uint64_t at = block->range.start; at < block->range.end; at = window->end) {
		if ((at >= window->end && !move_window(reader, block, at)) ||
		    window->start >= block->range.end)
			break;
		if (reader->shared->names)
			look_at_contents(reader, block->range, &type);
		if (reader->shared->names && reader->shared->snapshot->python)
			reader->next_pointer = python_sort_out_pointers(
				reader->stream, reader->next_pointer, block->range, reader->object);
		take_edges(reader, block);
	}

	const size_t edges = list->count - first_edge;
	const bool is_only_text =
		type.shape == SHAPE_TEXT && edges == 1 &&
		ends_text(reader->stream, block->range.start, list->words[first_edge]);

	if (type.class && !shape_is_python(type.shape))
		type.shape = SHAPE_OBJECT;
	else if (!type.class && edges && !is_only_text)
		type.shape = shape_with_pointers(type.size, edges);
	if (edges)
		list->edges[list->count - 1] |= EDGE_IS_LAST;
	if (edges == 1) {
		node.word = list->words[--list->count];
		node.link = list->edges[list->count];
	} else if (!edges) {
		node.link = NO_LINK;
	}
	node.type = type_index_of(reader, type);
	reader->shared->graph->nodes[block->number] = node;
}

static void read_part(unsigned part, void *context)
{
	struct graph_reading *shared = context;
	const struct heap_snapshot *snapshot = shared->snapshot;
	const struct block_set *blocks = snapshot->listing.blocks;
	const struct address_range range = block_set_part(blocks, part, PART_COUNT);
	g_autofree struct graph_reader *reader = g_new0(struct graph_reader, 1);
	g_autofree struct pointer_stream *stream =
		pointer_stream_new(snapshot->memory, blocks, snapshot->roots.pointer_mask);
	struct block_walk block = block_walk_start(blocks, range.start);

	reader->shared = shared;
	reader->stream = stream;
	reader->first_link = part * EDGES_PER_PART;
	while (block_walk_next(&block) && block.range.start < range.end &&
	       !shared->graph->is_over_limit && !snapshot->memory->has_stopped)
		read_block(reader, &block);
	huge_pages_collapse(reader->edges.edges, reader->edges.count * sizeof(uint32_t));
	huge_pages_collapse(reader->edges.words, reader->edges.count * sizeof(uint8_t));
	shared->graph->parts[part] = reader->edges;
}

static uint64_t lowest_file_address(const struct smaps *smaps)
{
	for (size_t i = 0; i < smaps->count; i++)
		if (smaps->areas[i].mapping.inode)
			return smaps->areas[i].mapping.start;
	return UINT64_MAX;
}

struct heap_graph *heap_graph_read(const struct heap_snapshot *snapshot, struct scan_names *names,
				   uint64_t max_bytes)
{
	const struct block_set *blocks = snapshot->listing.blocks;
	struct heap_graph *graph = g_new0(struct heap_graph, 1);

	graph->types = g_array_new(false, false, sizeof(struct block_type));
	graph->spare_bytes = MIN(max_bytes, INT64_MAX);
	graph->is_over_limit = blocks->count >= MAX_BLOCKS;
	if (!heap_graph_reserve(graph, blocks->own_bytes + blocks->count * sizeof(*graph->nodes)))
		return graph;
	graph->node_count = blocks->count;
	graph->nodes = huge_pages_new(blocks->count * sizeof(*graph->nodes));

	struct graph_reading shared = { .graph = graph,
					.snapshot = snapshot,
					.names = names,
					.lowest_file_address =
						lowest_file_address(&snapshot->memory->smaps) };

	g_mutex_init(&shared.lock);
	job_run_parts(PART_COUNT, blocks->bytes >= MIN_THREADED_BYTES, read_part, &shared);
	g_mutex_clear(&shared.lock);
	return graph;
}

uint64_t heap_graph_bytes_behind(const struct heap_graph *graph, uint32_t block,
				 const struct flat_table *ends, uint64_t enough)
{
	g_autoptr(GArray) found = g_array_new(false, false, sizeof(uint32_t));
	struct flat_table seen = { 0 };
	uint64_t bytes = heap_graph_type_of(graph, block).size;

	g_array_append_val(found, block);
	FLAT_ENSURE(&seen, uint64_t, block + UINT64_C(1));
	for (guint i = 0; i < found->len && bytes < enough; i++)
		FOR_EACH_EDGE(edge, graph, &graph->nodes[g_array_index(found, uint32_t, i)]) {
			const uint32_t next = edge_block(*edge);

			if (*edge & EDGE_IS_INTERIOR ||
			    FLAT_FIND(ends, uint64_t, next + UINT64_C(1)))
				continue;
			FLAT_ENSURE(&seen, uint64_t, next + UINT64_C(1));
			if (seen.count == found->len)
				continue;
			g_array_append_val(found, next);
			bytes += heap_graph_type_of(graph, next).size;
		}
	flat_clear(&seen);
	return bytes;
}

void heap_graph_free(struct heap_graph *graph)
{
	if (!graph)
		return;
	g_aligned_free(graph->nodes);
	for (size_t i = 0; i < PART_COUNT; i++) {
		g_free(graph->parts[i].edges);
		g_free(graph->parts[i].words);
	}
	g_array_unref(graph->types);
	flat_clear(&graph->type_indexes);
	g_free(graph);
}
