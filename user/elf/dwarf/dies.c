#include "elf/dwarf/dies.h"

#include <dwarf.h>
#include <glib.h>

struct die_walk {
	die_visitor visit;
	void *context;
	uint8_t *unit_end;
};

/* Where the entry and its descendants end, or NULL. */
static uint8_t *skip(const struct die_walk *walk, Dwarf_Die *die)
{
	Dwarf_Die next;

	if (dwarf_siblingof(die, &next) < 0)
		return NULL;
	return next.addr ?: walk->unit_end;
}

/*
 * The same, by way of the children. Going on from where they end reads each entry once, while
 * dwarf_siblingof() would read it again for each ancestor that has no sibling link.
 */
static uint8_t *enter(const struct die_walk *walk, Dwarf_Die *parent, unsigned depth)
{
	Dwarf_Die die;

	if (depth == MAX_DIE_DEPTH || dwarf_child(parent, &die) != 0)
		return skip(walk, parent);

	uint8_t *at = die.addr;

	while (at < walk->unit_end && *at) {
		die = (Dwarf_Die){ .addr = at, .cu = parent->cu };
		at = walk->visit(&die, depth, walk->context) ? enter(walk, &die, depth + 1)
							     : skip(walk, &die);
		if (!at)
			return NULL;
	}
	at = MIN(at + 1, walk->unit_end);
	/* Damage may look like the zero that ends a list of children. */
	return !dwarf_hasattr(parent, DW_AT_sibling) || skip(walk, parent) == at ? at : NULL;
}

bool die_walk(Dwarf_Die *root, die_visitor visit, void *context)
{
	const Dwarf_Off offset = dwarf_dieoffset(root);
	const Dwarf_Off unit_offset = offset - dwarf_cuoffset(root);
	Dwarf_Off next;
	size_t header_size;

	if (dwarf_nextcu(dwarf_cu_getdwarf(root->cu), unit_offset, &next, &header_size, NULL, NULL,
			 NULL))
		return false;

	const struct die_walk walk = { visit, context, (uint8_t *)root->addr + (next - offset) };
	const uint8_t *end = enter(&walk, root, 0);

	return offset == unit_offset + header_size ? end == walk.unit_end : end != NULL;
}

struct die_parents {
	GHashTable *children; /* an entry's address to a GPtrArray of its children's */
};

struct die_parents *die_parents_new(void)
{
	struct die_parents *parents = g_new(struct die_parents, 1);

	parents->children =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	return parents;
}

void die_parents_free(struct die_parents *parents)
{
	g_hash_table_unref(parents->children);
	g_free(parents);
}

static bool list_child(Dwarf_Die *die, unsigned depth G_GNUC_UNUSED, void *children)
{
	g_ptr_array_add(children, die->addr);
	return false;
}

/* The last child that starts at or before an address, or NULL. */
static void *child_around(struct die_parents *parents, Dwarf_Die *parent, const void *address)
{
	GPtrArray *children = g_hash_table_lookup(parents->children, parent->addr);
	guint low = 0;

	if (!children) {
		children = g_ptr_array_new();
		die_walk(parent, list_child, children);
		g_hash_table_insert(parents->children, parent->addr, children);
	}
	for (guint high = children->len; low < high;) {
		const guint middle = (low + high) / 2;

		if (children->pdata[middle] <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? children->pdata[low - 1] : NULL;
}

bool die_parent(struct die_parents *parents, Dwarf_Die *die, Dwarf_Die *parent)
{
	if (!dwarf_diecu(die, parent, NULL, NULL))
		return false;
	for (unsigned depth = 0; depth < MAX_DIE_DEPTH; depth++) {
		void *child = child_around(parents, parent, die->addr);

		if (!child || child == die->addr)
			return child && depth;
		*parent = (Dwarf_Die){ .addr = child, .cu = die->cu };
	}
	return false;
}
