#include "naming/perf_map.h"

#include "base/cleanup.h"
#include "base/units.h"

#define MAX_BACKLOG_BYTES ((off_t)(64 * MIB))
#define MAX_HELD_BYTES (64 * MIB)

enum {
	PIECE_BYTES = 64 * 1024, /* also the longest line */
	TAIL_BYTES = 256,
	NODE_BYTES = 80, /* what a function takes besides its name */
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
	char tail[TAIL_BYTES]; /* the last bytes that were read */
	bool skips_line;       /* the line is too long, or its start was not read */
	GTree *functions;      /* start to struct jit_function; none overlap */
	size_t held_bytes;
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

static size_t cost_of(const char *name)
{
	return NODE_BYTES + strlen(name);
}

/* V8 writes the tier into a name: JS:~parse, JS:^parse and JS:*parse all become JS:parse. */
static char *without_tier(char *name)
{
	static const char *const kinds[] = { "JS:",	  "Script:",	  "Eval:",
					     "Function:", "LazyCompile:", "InterpretedFunction:" };

	for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
		if (!g_str_has_prefix(name, kinds[i]))
			continue;

		char *rest = name + strlen(kinds[i]);
		const size_t mark = *rest && strchr("~^+*", *rest) ? 1 + (rest[1] == '\'') : 0;

		/* NOLINTNEXTLINE(bugprone-not-null-terminated-result): the name goes on after it */
		return memcpy(rest + mark - 3, "JS:", 3);
	}
	return name;
}

/* START SIZE NAME. Code is collected and its room reused, so a line replaces what it overlaps. */
static void add_line(struct perf_map *map, char *line)
{
	char *size_text, *name;
	const uint64_t start = g_ascii_strtoull(line, &size_text, 16);
	const uint64_t end = start + g_ascii_strtoull(size_text, &name, 16);

	if (end <= start || !g_ascii_isspace(*name) || !*g_strstrip(name))
		return;
	name = without_tier(name);
	for (GTreeNode *old; (old = overlapping(map, start, end - 1));) {
		map->held_bytes -= cost_of(((struct jit_function *)g_tree_node_value(old))->name);
		g_tree_remove(map->functions, g_tree_node_key(old));
	}
	if (map->held_bytes + cost_of(name) > MAX_HELD_BYTES)
		return;
	map->held_bytes += cost_of(name);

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
		if (!map->skips_line)
			add_line(map, line);
		map->skips_line = false;
	}
	if (line == piece && size == sizeof(piece)) {
		map->skips_line = true;
		line += size;
	}
	map->position += line - piece;
	return line > piece;
}

/* Forgets every name, since skipped lines may have replaced any of them. */
static void restart_at(struct perf_map *map, off_t position)
{
	g_tree_remove_all(map->functions);
	map->held_bytes = 0;
	map->position = position;
	map->skips_line = position > 0;
}

static void read_tail(const struct perf_map *map, char *tail)
{
	const off_t size = MIN(map->position, TAIL_BYTES);
	const ssize_t length = pread(map->fd, tail, size, map->position - size);

	memset(tail + MAX(length, 0), 0, TAIL_BYTES - MAX(length, 0));
}

/* The file was an earlier process's, or the runtime rewrites the file, as Java does. */
static bool was_rewritten(const struct perf_map *map, off_t size)
{
	char tail[TAIL_BYTES];

	read_tail(map, tail);
	return size < map->position || memcmp(tail, map->tail, TAIL_BYTES) != 0;
}

bool perf_map_update(struct perf_map *map)
{
	if (map->fd < 0) {
		g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", map->own_pid);

		map->fd = target_open(map->root, path);
		if (map->fd < 0)
			return false;
	}

	const off_t size = lseek(map->fd, 0, SEEK_END);
	bool has_read = false;

	if (size == map->position)
		return false;
	if (was_rewritten(map, size))
		restart_at(map, 0);
	if (size - map->position > MAX_BACKLOG_BYTES)
		restart_at(map, size - MAX_BACKLOG_BYTES);
	while (map->position < size && read_piece(map))
		has_read = true;
	read_tail(map, map->tail);
	return has_read;
}

const char *perf_map_name(const struct perf_map *map, uint64_t address)
{
	GTreeNode *node = overlapping(map, address, address);

	return node ? ((struct jit_function *)g_tree_node_value(node))->name : NULL;
}
