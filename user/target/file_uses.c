#include "target/file_uses.h"

#include <errno.h>

#include "base/each.h"

struct file_use {
	struct object *object;
	uint64_t start, end; /* of one mapping of the file */
	/* The entry stays, for a child that was forked earlier and has not been reported yet. */
	bool is_unmapped;
};

GArray *file_uses_new(void)
{
	return g_array_new(FALSE, FALSE, sizeof(struct file_use));
}

GArray *file_uses_copy(GArray *parent)
{
	GArray *uses = g_array_copy(parent);

	FOR_EACH(struct file_use, use, uses)
		use->is_unmapped = false;
	return uses;
}

static struct file_use *use_of(const GArray *uses, const struct object *object)
{
	FOR_EACH(struct file_use, use, uses)
		if (use->object == object)
			return use;
	return NULL;
}

void file_uses_add(GArray *uses, const struct code_mapping *code)
{
	if (!code->object || !code->object->is_held)
		return;

	const struct file_use fresh = { code->object, code->start, code->end, false };
	struct file_use *known = use_of(uses, code->object);

	if (known)
		*known = fresh;
	else
		g_array_append_val(uses, fresh);
}

void file_uses_prune(GArray *uses)
{
	for (guint i = uses->len; i--;)
		if (!g_array_index(uses, struct file_use, i).object->is_held)
			g_array_remove_index_fast(uses, i);
}

/* `unknown` is the answer if the kernel will not say, as it will not without privileges. */
static enum object_use judge_range(const struct object *object, pid_t pid, uint64_t start,
				   uint64_t end, enum object_use unknown)
{
	struct file_identity mapped;

	if (!target_identify_mapped(pid, start, end, &mapped))
		return unknown;
	if (mapped.device != object->identity.device || mapped.inode != object->identity.inode)
		return USE_NONE;
	return mapped.mount == object->identity.mount ? USE_MAPPED : USE_BY_OTHER_MOUNT;
}

/* The range may have been split or moved. */
static enum object_use seek(struct file_use *use, pid_t pid, GArray *mappings)
{
	FOR_EACH(const struct mapping, mapping, mappings) {
		if (!mapping_has_inode(mapping, use->object->identity.inode))
			continue;

		const enum object_use found =
			judge_range(use->object, pid, mapping->start, mapping->end, USE_MAPPED);

		if (found != USE_NONE) {
			use->start = mapping->start;
			use->end = mapping->end;
			return found;
		}
	}
	return USE_NONE;
}

void file_uses_confirm(GArray *uses, pid_t pid)
{
	g_autoptr(GArray) mappings = NULL;
	int refusal = 0;

	FOR_EACH(struct file_use, use, uses) {
		if (use->is_unmapped || use->object->use == USE_MAPPED)
			continue;

		enum object_use found =
			refusal ? USE_NONE
				: judge_range(use->object, pid, use->start, use->end, USE_NONE);

		if (found == USE_NONE && !mappings && !refusal) {
			struct error *error = maps_read(pid, &mappings);

			refusal = error ? error->errnum : 0;
			error_log_debug(error);
		}
		if (found == USE_NONE && refusal != ESRCH)
			found = mappings ? seek(use, pid, mappings) : USE_MAPPED;
		use->is_unmapped = found == USE_NONE;
		use->object->use = MAX(use->object->use, found);
	}
}

void file_uses_reopen(const GArray *uses, pid_t pid, struct target_root *root,
		      struct object *object)
{
	const struct file_use *use = use_of(uses, object);

	if (!use || use->is_unmapped)
		return;

	const struct mapping mapping = { .start = use->start,
					 .end = use->end,
					 .inode = object->identity.inode,
					 .name = object->path };

	object_reopen(object, root, target_open_mapped(root, pid, &mapping));
}
