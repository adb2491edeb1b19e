#include "heap/perf_map.h"

#include "base/cleanup.h"

enum {
	PIECE_BYTES = 64 * 1024, /* also the longest line */
	MAX_PIECES_AT_ONCE = 1024,
};

struct jit_function {
	uint64_t end;
	char name[];
};

struct perf_map {
	const struct target_root *root;
	pid_t own_pid;
	int fd;
	off_t position;
	bool is_in_long_line;
	GTree *functions; /* start to struct jit_function; none overlap */
};

static int compare_addresses(gconstpointer a, gconstpointer b, G_GNUC_UNUSED gpointer context)
{
	return (GPOINTER_TO_SIZE(a) > GPOINTER_TO_SIZE(b)) -
	       (GPOINTER_TO_SIZE(a) < GPOINTER_TO_SIZE(b));
}

struct perf_map *perf_map_new(const struct target_root *root, pid_t own_pid)
{
	struct perf_map *map = g_new(struct perf_map, 1);

	*map = (struct perf_map){
		.root = root,
		.own_pid = own_pid,
		.fd = -1,
		.functions = g_tree_new_full(compare_addresses, NULL, NULL, g_free),
	};
	return map;
}

void perf_map_free(struct perf_map *map)
{
	if (!map)
		return;
	g_tree_unref(map->functions);
	close_fd(&map->fd);
	g_free(map);
}

/* The last function that overlaps the addresses from first to last, or NULL. */
static GTreeNode *overlapping(const struct perf_map *map, uint64_t first, uint64_t last)
{
	GTreeNode *node = g_tree_upper_bound(map->functions, GSIZE_TO_POINTER(last));

	node = node ? g_tree_node_previous(node) : g_tree_node_last(map->functions);
	return node && ((struct jit_function *)g_tree_node_value(node))->end > first ? node : NULL;
}

/* START SIZE NAME. Code is collected and its room reused, so a line replaces what it overlaps. */
static void add_line(struct perf_map *map, char *line)
{
	char *size_text, *name;
	const uint64_t start = g_ascii_strtoull(line, &size_text, 16);
	const uint64_t end = start + g_ascii_strtoull(size_text, &name, 16);

	if (end <= start || !g_ascii_isspace(*name) || !*g_strstrip(name))
		return;
	for (GTreeNode *old; (old = overlapping(map, start, end - 1));)
		g_tree_remove(map->functions, g_tree_node_key(old));

	const size_t name_size = strlen(name) + 1;
	struct jit_function *function = g_malloc(sizeof(*function) + name_size);

	function->end = end;
	memcpy(function->name, name, name_size);
	g_tree_insert(map->functions, GSIZE_TO_POINTER(start), function);
}

/* A line without its end is still being written, and is left for the next time. */
static bool read_piece(struct perf_map *map)
{
	char piece[PIECE_BYTES];
	const ssize_t size = pread(map->fd, piece, sizeof(piece), map->position);
	char *line = piece;

	if (size <= 0)
		return false;
	for (char *end; (end = memchr(line, '\n', piece + size - line)); line = end + 1) {
		*end = '\0';
		if (!map->is_in_long_line)
			add_line(map, line);
		map->is_in_long_line = false;
	}
	if (line == piece && size == sizeof(piece)) {
		map->is_in_long_line = true;
		line += size;
	}
	map->position += line - piece;
	return line > piece;
}

bool perf_map_update(struct perf_map *map)
{
	unsigned pieces = 0;

	if (map->fd < 0) {
		g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", map->own_pid);

		map->fd = target_open(map->root, path);
	}
	/* It was an earlier process's, or the runtime writes it anew each time. */
	if (map->position && lseek(map->fd, 0, SEEK_END) < map->position) {
		g_tree_remove_all(map->functions);
		map->position = 0;
	}
	while (map->fd >= 0 && pieces < MAX_PIECES_AT_ONCE && read_piece(map))
		pieces++;
	return pieces > 0;
}

const char *perf_map_name(const struct perf_map *map, uint64_t address)
{
	GTreeNode *node = overlapping(map, address, address);

	return node ? ((struct jit_function *)g_tree_node_value(node))->name : NULL;
}
