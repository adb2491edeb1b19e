#include "naming/module_names.h"

#include <fcntl.h>

#include "base/each.h"
#include "elf/symbols/symbols.h"

/* The work that the trace loop's thread leaves for a naming thread. */
struct naming_request {
	GArray *addresses; /* uint64_t, or NULL */
	int fd;		   /* of the file, if it has been opened since the last request; or -1 */
	struct target_root *root; /* comes with fd */
	bool wants_closing;
	bool wants_unloading;
};

struct module_names {
	const struct object *object;
	uint64_t start; /* of the ELF file in its descriptor */

	/* Only the trace loop's thread uses these fields. */
	uint32_t count;
	bool has_lent_file;

	GMutex request_lock;
	struct naming_request request;

	GMutex naming_lock;    /* for the rest */
	struct elf_file *file; /* NULL, or a second handle: the loop uses the object's */
	struct profile *known; /* a location for each address that has been named */
	struct naming_outcome outcome;
};

struct module_names *module_names_new(const struct object *object)
{
	struct module_names *names = g_new0(struct module_names, 1);

	names->object = object;
	names->start = object->elf ? elf_file_start(object->elf) : 0;
	names->request.fd = -1;
	names->known = profile_new();
	g_mutex_init(&names->request_lock);
	g_mutex_init(&names->naming_lock);
	return names;
}

static void request_clear(struct naming_request *request)
{
	g_clear_pointer(&request->addresses, g_array_unref);
	g_clear_pointer(&request->root, target_root_unref);
	close_fd(&request->fd);
}

void module_names_free(struct module_names *names)
{
	request_clear(&names->request);
	elf_file_close(names->file);
	profile_free(names->known);
	g_mutex_clear(&names->request_lock);
	g_mutex_clear(&names->naming_lock);
	g_free(names);
}

static void lend_file(struct module_names *names)
{
	const struct object *object = names->object;
	struct naming_request *request = &names->request;
	const int fd = object->elf ? fcntl(elf_file_fd(object->elf), F_DUPFD_CLOEXEC, 0) : -1;

	if (fd < 0)
		return;
	close_fd(&request->fd);
	target_root_unref(request->root);
	*request = (struct naming_request){ .addresses = request->addresses,
					    .fd = fd,
					    .root = target_root_ref(object->root) };
	names->has_lent_file = true;
}

uint32_t module_names_add(struct module_names *names, uint64_t address)
{
	struct naming_request *request = &names->request;

	g_mutex_lock(&names->request_lock);
	if (!names->has_lent_file)
		lend_file(names);
	request->addresses = request->addresses ?: g_array_new(FALSE, FALSE, sizeof(address));
	g_array_append_val(request->addresses, address);
	g_mutex_unlock(&names->request_lock);
	return names->count++;
}

void module_names_close(struct module_names *names)
{
	names->has_lent_file = false;
	g_mutex_lock(&names->request_lock);
	names->request.wants_closing = true;
	g_mutex_unlock(&names->request_lock);
}

void module_names_unload(struct module_names *names)
{
	g_mutex_lock(&names->request_lock);
	names->request.wants_unloading = true;
	g_mutex_unlock(&names->request_lock);
}

static int open_as_target(const char *path, void *root)
{
	return target_open(root, path);
}

static void open_file(struct module_names *names, struct naming_request *request)
{
	const struct debug_search search = { .path = names->object->path,
					     .open = open_as_target,
					     .context = request->root };
	const int fd = request->fd;

	request->fd = -1;
	if (names->file) {
		elf_file_resume(names->file, fd);
		elf_resume_debug_file(names->file, &search);
	} else if (!failed(elf_file_adopt(fd, names->start, search.path, &names->file))) {
		const enum debug_status status = elf_find_debug_file(names->file, &search);

		names->outcome.fault = MAX(names->outcome.fault, naming_fault_of(status));
	}
}

static void name_addresses(struct module_names *names, GArray *addresses)
{
	const bool is_readable =
		names->file && object_is_intact_at(names->object, elf_file_fd(names->file));

	if (is_readable)
		elf_expect_lookups(names->file, addresses->len);
	else
		names->outcome.fault = FAULT_UNREADABLE;
	FOR_EACH(const uint64_t, address, addresses) {
		struct location location = { .address = *address };

		if (!is_readable)
			frames_from_name(names->known, &location, NULL);
		else if (!frames_from_file(names->known, &location, names->file))
			names->outcome.damaged_locations++;
		g_array_append_val(names->known->stacks.locations, location);
	}
}

static void serve_request(struct module_names *names)
{
	g_mutex_lock(&names->request_lock);

	struct naming_request request = names->request;

	names->request = (struct naming_request){ .fd = -1 };
	g_mutex_unlock(&names->request_lock);

	if (request.fd >= 0)
		open_file(names, &request);
	if (request.addresses)
		name_addresses(names, request.addresses);
	if (request.wants_unloading)
		g_clear_pointer(&names->file, elf_file_close);
	else if (request.wants_closing && names->file)
		elf_file_suspend(names->file);
	request_clear(&request);
}

void module_names_flush(struct module_names *names)
{
	g_mutex_lock(&names->naming_lock);
	serve_request(names);
	g_mutex_unlock(&names->naming_lock);
}

void module_names_copy(struct module_names *names, uint32_t index, struct profile *profile,
		       struct location *location)
{
	const GArray *known = names->known->stacks.locations;

	g_mutex_lock(&names->naming_lock);
	if (index >= known->len)
		serve_request(names);
	frames_from_profile(profile, location, names->known,
			    &g_array_index(known, struct location, index));
	g_mutex_unlock(&names->naming_lock);
}

struct naming_outcome module_names_outcome(struct module_names *names)
{
	g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&names->naming_lock);

	return names->outcome;
}
