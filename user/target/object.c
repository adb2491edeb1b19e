#include "target/object.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/each.h"
#include "target/allocator.h"
#include "target/apk.h"

#define VDSO "[vdso]"

struct object_cache {
	GPtrArray *objects;
	GPtrArray *held;
	GHashTable *by_key; /* several keys may lead to one object */
	int lent_fd;
};

static void object_free(void *data)
{
	struct object *object = data;

	object_traits_free(object->traits);
	elf_file_close(object->elf);
	target_root_unref(object->root);
	g_free(object->path);
	g_free(object);
}

struct object_cache *object_cache_new(void)
{
	struct object_cache *cache = g_new0(struct object_cache, 1);

	cache->objects = g_ptr_array_new_with_free_func(object_free);
	cache->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	cache->held = g_ptr_array_new();
	cache->lent_fd = -1;
	return cache;
}

void object_cache_lend(struct object_cache *cache, int fd)
{
	cache->lent_fd = fd;
}

void object_cache_free(struct object_cache *cache)
{
	if (!cache)
		return;
	g_hash_table_unref(cache->by_key);
	g_ptr_array_unref(cache->held);
	g_ptr_array_unref(cache->objects);
	g_free(cache);
}

const GPtrArray *object_cache_held(const struct object_cache *cache)
{
	return cache->held;
}

bool object_is_intact_at(const struct object *object, int fd)
{
	struct stat file;

	return !fstat(fd, &file) && (uint64_t)file.st_size == object->size &&
	       !memcmp(&file.st_mtim, &object->modified, sizeof(file.st_mtim));
}

bool object_is_intact(const struct object *object)
{
	return !object->elf || object_is_intact_at(object, elf_file_fd(object->elf));
}

bool object_is_deleted(const struct object *object)
{
	struct file_identity now;

	return !file_identify(elf_file_fd(object->elf), "", &now) || now.is_deleted;
}

bool object_is_on_root_mount(const struct object *object)
{
	struct file_identity root;

	return file_identify(AT_FDCWD, "/", &root) && root.mount == object->identity.mount;
}

static void hold(struct object *object, struct target_root *root)
{
	if (!object->is_held)
		g_ptr_array_add(object->cache->held, object);
	object->is_held = true;
	target_root_unref(object->root);
	object->root = target_root_ref(root);
	file_identify(elf_file_fd(object->elf), "", &object->identity);
}

void object_close(struct object *object)
{
	file_identify(elf_file_fd(object->elf), "", &object->identity);
	elf_file_suspend(object->elf);
	g_clear_pointer(&object->root, target_root_unref);
	g_ptr_array_remove(object->cache->held, object);
	object->is_held = false;
}

/* Another file may take the inode number of one that is closed, but not its time of change. */
static bool is_same_file(const struct object *object, int fd)
{
	const struct file_identity *old = &object->identity;
	struct file_identity now;

	return file_identify(fd, "", &now) && now.device == old->device &&
	       now.inode == old->inode && object_is_intact_at(object, fd) &&
	       (object->is_held || !memcmp(&now.changed, &old->changed, sizeof(now.changed)));
}

void object_reopen(struct object *object, struct target_root *root, int fd)
{
	if (fd < 0 || !is_same_file(object, fd)) {
		close_fd(&fd);
		return;
	}
	elf_file_resume(object->elf, fd);
	hold(object, root);
}

static struct object *find(const struct object_cache *cache, const char *key)
{
	struct object *object = g_hash_table_lookup(cache->by_key, key);

	return object && object_is_intact(object) ? object : NULL;
}

static struct object *remember(struct object_cache *cache, const char *key, struct object *object)
{
	g_hash_table_insert(cache->by_key, g_strdup(key), object);
	return object;
}

/* Takes fd, which may be -1. */
static struct object *add(struct object_cache *cache, const char *path, int fd, uint64_t start)
{
	struct object *object = g_new0(struct object, 1);
	struct stat file;

	object->index = cache->objects->len;
	object->path = g_strdup(path);
	object->cache = cache;
	if (fd >= 0 && !fstat(fd, &file)) {
		object->size = file.st_size;
		object->modified = file.st_mtim;
		error_log_debug(elf_file_adopt(fd, start, path, &object->elf));
	}
	g_ptr_array_add(cache->objects, object);
	return object;
}

struct object *object_cache_adopt(struct object_cache *cache, const char *path,
				  struct elf_file *elf)
{
	struct object *object = add(cache, path, -1, 0);

	object->elf = elf;
	return object;
}

/* Every 64-bit process has the same vdso as we do. */
static int copy_own_vdso(void)
{
	const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	int fd = vdso ? memfd_create("vdso", MFD_CLOEXEC) : -1;

	if (fd >= 0 && write(fd, vdso, vdso->e_shoff + vdso->e_shnum * sizeof(Elf64_Shdr)) < 0)
		close_fd(&fd);
	return fd;
}

/* The vdso, or a file that we could not open. */
static struct object *resolve_by_name(struct object_cache *cache, const char *name)
{
	g_autofree char *key = g_strconcat("name ", name, NULL);

	return find(cache, key)
		       ?: remember(cache, key,
				   add(cache, name, g_str_equal(name, VDSO) ? copy_own_vdso() : -1,
				       0));
}

static char *identity(const char *kind, dev_t device, uint64_t inode, uint64_t offset)
{
	return g_strdup_printf("%s %" PRIx64 " %" PRIx64 " %" PRIx64, kind, (uint64_t)device, inode,
			       offset);
}

static bool is_elf(int fd)
{
	char magic[SELFMAG];

	return pread(fd, magic, SELFMAG, 0) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
}

/* A mapping's device and inode depend on who reports them, so the opened file's own decide. */
static struct object *resolve_file(struct object_cache *cache, pid_t pid, struct target_root *root,
				   const struct mapping *mapping)
{
	g_autofree char *mapping_key =
		identity("mapping", mapping->device, mapping->inode, mapping->offset);
	struct object *object = find(cache, mapping_key);
	struct stat file;

	if (object)
		return object;

	const bool is_lent = !fstat(cache->lent_fd, &file) && file.st_dev == mapping->device &&
			     file.st_ino == mapping->inode;
	int fd = is_lent ? fcntl(cache->lent_fd, F_DUPFD_CLOEXEC, 0)
			 : target_open_mapped(root, pid, mapping);

	if (fd < 0 || fstat(fd, &file)) {
		const bool is_refused = errno == EMFILE || errno == ENFILE || errno == EACCES;

		close_fd(&fd);
		object = resolve_by_name(cache, mapping->name);
		object->is_unreadable |= is_refused;
		return object;
	}

	uint64_t start = 0;
	g_autofree char *member = is_elf(fd) ? NULL : apk_member_at(fd, mapping->offset, &start);
	g_autofree char *path = g_strjoin("!", mapping->name, member, NULL);
	g_autofree char *file_key = identity("file", file.st_dev, file.st_ino, start);

	object = g_hash_table_lookup(cache->by_key, file_key);
	if (object && object_is_intact(object)) {
		close(fd);
	} else if (object && is_same_file(object, fd)) {
		object_reopen(object, root, fd);
	} else {
		object = add(cache, path, fd, start);
		/* Only a file that we hold open keeps its inode number from being used again. */
		if (!object->elf)
			return object;
		if (!is_lent)
			hold(object, root);
	}
	return remember(cache, mapping_key, remember(cache, file_key, object));
}

/* Segments may share a page of the file, so the offset alone does not tell which one is mapped. */
static uint64_t load_bias(const struct elf_file *elf, const struct mapping *mapping)
{
	const uint64_t file_base = mapping->start - mapping->offset;
	size_t count = 0;
	const Elf64_Phdr *segments = elf ? elf_file_segments(elf, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		const uint64_t start = file_base + elf_file_start(elf) + segments[i].p_offset;

		if (segments[i].p_type == PT_LOAD && (segments[i].p_flags & PF_X) &&
		    start < mapping->end && start + segments[i].p_filesz > mapping->start)
			return start - segments[i].p_vaddr;
	}
	return file_base;
}

/* A JIT may keep its code in a file that has no name. */
static bool is_anonymous(const struct mapping *mapping)
{
	return !mapping->inode || g_str_equal(mapping->name, "/dev/zero") ||
	       (mapping->shared && g_str_has_prefix(mapping->name, "/memfd:"));
}

struct code_mapping object_cache_resolve(struct object_cache *cache, pid_t pid,
					 struct target_root *root, const struct mapping *mapping)
{
	struct code_mapping code = { .start = mapping->start, .end = mapping->end };

	if (g_str_equal(mapping->name, VDSO))
		code.object = resolve_by_name(cache, VDSO);
	else if (!is_anonymous(mapping))
		code.object = resolve_file(cache, pid, root, mapping);
	if (code.object) {
		code.bias = load_bias(code.object->elf, mapping);
		code.object->use = USE_MAPPED;
	}
	return code;
}

struct error *object_cache_scan(struct object_cache *cache, pid_t pid, struct target_root *root,
				GArray **mappings)
{
	g_autoptr(GArray) all = NULL;

	TRY(maps_read(pid, &all));
	*mappings = g_array_new(FALSE, FALSE, sizeof(struct code_mapping));
	for (guint i = 0; i < all->len; i++) {
		struct mapping mapping = g_array_index(all, struct mapping, i);

		mapping.name = target_own_path(root, mapping.name);
		if (mapping.executable) {
			const struct code_mapping code =
				object_cache_resolve(cache, pid, root, &mapping);

			g_array_append_val(*mappings, code);
		}
	}
	return NULL;
}

struct error *object_cache_scan_untraced(struct object_cache *cache, pid_t pid, GArray **mappings)
{
	struct target_root *root;

	TRY(target_root_open(pid, &root));

	struct error *error = object_cache_scan(cache, pid, root, mappings);

	target_root_unref(root);
	return error;
}

bool code_has_go(const GArray *code_mappings)
{
	Elf64_Shdr section;

	FOR_EACH(const struct code_mapping, mapping, code_mappings)
		if (mapping->object && mapping->object->elf &&
		    elf_file_section(mapping->object->elf, ".go.buildinfo", &section))
			return true;
	return false;
}
