#include "engine/bpf/inject/injection.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kcmp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/each.h"
#include "engine/bpf/inject/gate_image.h"
#include "engine/bpf/inject/machine.h"
#include "engine/bpf/inject/placing.h"
#include "engine/bpf/inject/transfers.h"
#include "engine/bpf/probes/placement.h"
#include "target/cgroups.h"
#include "target/process.h"

#define RETRY_NS (2 * NS_PER_S)
#define FIRST_RETRY_US 1000
#define AUTO_PLACING __attribute__((cleanup(placing_clear))) struct placing

struct injector {
	struct object_cache *objects;
	GHashTable *plans;	/* from struct object to struct file_patches */
	GHashTable *gate_files; /* from an inode to a descriptor */
};

static void close_gate_file(void *fd)
{
	close(GPOINTER_TO_INT(fd));
}

struct injector *injector_new(struct object_cache *objects)
{
	const struct injector made = {
		objects,
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)patches_free),
		g_hash_table_new_full(NULL, NULL, NULL, close_gate_file),
	};

	return g_memdup2(&made, sizeof(made));
}

void injector_free(struct injector *injector)
{
	if (!injector)
		return;
	g_hash_table_unref(injector->plans);
	g_hash_table_unref(injector->gate_files);
	g_free(injector);
}

static const struct gate_part *gate_of(const struct placing *placing)
{
	return &g_array_index(placing->parts, struct gate_part, 0);
}

/* One write that changes an entry point. */
struct change {
	uint64_t address;
	uint8_t bytes[JUMP_BYTES];
	bool spans_instructions;
};

/* The stubs may be those of another version of heaptap. */
static bool jumps_to_stubs(const struct placing *placing, const uint8_t *bytes, uint64_t address)
{
	const struct mapping *target =
		placing_mapping_at(placing, machine_jump_target(bytes, address));

	return target && g_str_has_prefix(target->name, GATE_FILE_PREFIX);
}

/* Adds the write that patches, or else restores, one entry point, if it needs one. */
static struct error *list_change(const struct placing *placing, const struct gate_part *part,
				 guint index, bool patches, GArray *changes)
{
	const struct patch *patch = &g_array_index(part->plan->patches, struct patch, index);
	struct change change = { .address = part->place.bias + patch->address,
				 .spans_instructions = patch->spans_instructions };
	uint8_t found[MAX_MOVED_BYTES], jump[JUMP_BYTES];

	machine_emit_jump(jump, change.address,
			  part->place.stubs + index * sizeof(struct gate_stub));
	memcpy(change.bytes, patches ? jump : patch->original, JUMP_BYTES);
	if (pread(placing->memory, found, patch->moved_bytes, (off_t)change.address) !=
	    patch->moved_bytes)
		return error_errno(ESRCH, "its allocator is gone");

	const bool is_ours = (part->is_mapped && !memcmp(found, jump, JUMP_BYTES)) ||
			     jumps_to_stubs(placing, found, change.address);
	const size_t own_bytes = is_ours ? JUMP_BYTES : 0;

	if (memcmp(found + own_bytes, patch->original + own_bytes,
		   patch->moved_bytes - own_bytes) != 0)
		return error_hint(error_new("another tool has changed %s in %s", patch->entry->name,
					    part->object->path),
				  "end other tracers and debuggers first");
	if (memcmp(found, change.bytes, JUMP_BYTES) != 0)
		g_array_append_val(changes, change);
	return NULL;
}

/* Goes on after an entry point that fails, so that the others can still be restored. */
static struct error *list_changes(const struct placing *placing, bool patches, GArray **changes)
{
	struct error *first_error = NULL;

	*changes = g_array_new(FALSE, FALSE, sizeof(struct change));
	FOR_EACH(const struct gate_part, part, placing->parts) {
		for (guint i = 0; part->plan && i < part->plan->patches->len; i++)
			error_keep_first(&first_error,
					 list_change(placing, part, i, patches, *changes));
	}
	return first_error;
}

static struct error *write_changes(const struct placing *placing, const GArray *changes)
{
	FOR_EACH(const struct change, change, changes) {
		if (pwrite(placing->memory, change->bytes, JUMP_BYTES, (off_t)change->address) !=
		    JUMP_BYTES)
			return error_errno(errno, "cannot write to its code");
		injection_step();
	}
	return NULL;
}

static bool is_probed(const struct placing *placing)
{
	const struct gate_part *gate = gate_of(placing);
	uint8_t opcode;

	return gate->is_mapped &&
	       pread(placing->memory, &opcode, 1,
		     (off_t)(gate->mapping.address + gate_image()->report)) == 1 &&
	       opcode != GATE_REPORT_OPCODE;
}

static GArray *missing_mappings(const struct placing *placing)
{
	GArray *missing = g_array_new(FALSE, FALSE, sizeof(struct new_mapping));

	FOR_EACH(const struct gate_part, part, placing->parts)
		if (!part->is_mapped)
			g_array_append_val(missing, part->mapping);
	return missing;
}

/* Such a process would run on during the pause. A vfork child soon has memory of its own. */
static struct error *check_sole_user(pid_t pid)
{
	g_autoptr(GArray) all = process_list();
	const pid_t own = process_live_thread(pid);

	FOR_EACH(const pid_t, other, all)
		if (*other != pid && !syscall(SYS_kcmp, own, *other, KCMP_VM, 0, 0))
			return error_errno(EAGAIN, "it shares its memory with pid %d", *other);
	return NULL;
}

static uint64_t gate_inode(const struct placing *placing)
{
	AUTO_CLOSE int fd = gate_part_open(placing, gate_of(placing), O_RDONLY);
	struct stat file;

	return fstat(fd, &file) ? 0 : file.st_ino;
}

/* Without this right, the gate could be mapped but never filled. */
static bool may_open_mapped_files(const struct placing *placing)
{
	struct file_identity identity;

	FOR_EACH(const struct mapping, mapping, placing->mappings)
		if (mapping->inode && mapping->executable)
			return target_identify_mapped(process_live_thread(placing->pid),
						      mapping->start, mapping->end, &identity);
	return false;
}

/* All that can be told without a pause. */
static struct error *check_running(const struct injector *injector, struct placing *placing)
{
	g_autoptr(GArray) changes = NULL;
	g_autoptr(GArray) missing = missing_mappings(placing);
	struct process_status status;

	TRY(process_read_status(process_live_thread(placing->pid), &status));
	TRY(g_steal_pointer(&placing->refusal));
	if (placing->parts->len == 1)
		return error_new("it has no allocator that heaptap knows");
	if (is_probed(placing) &&
	    !g_hash_table_contains(injector->gate_files, GSIZE_TO_POINTER(gate_inode(placing))))
		return error_new("another heaptap is sampling it");
	TRY(pause_check_tracer(&status));
	if (status.state == 'T')
		return error_hint(error_new("it is stopped"), "let it continue first");
	if (cgroup_is_frozen(placing->pid))
		return error_hint(error_new("its cgroup is frozen"), "let it continue first");
	if (status.has_shadow_stack)
		return error_new("it has a shadow stack, which the gate would upset");
	if (!may_open_mapped_files(placing))
		return error_hint(error_new("heaptap may not open the files that it maps"),
				  "run heaptap with CAP_SYS_ADMIN");
	if (missing->len && !placing->loader.addresses->len)
		return error_new("its code has no spare bytes for the gate's loader");
	TRY(list_changes(placing, true, &changes));
	return check_sole_user(placing->pid);
}

/* A library may have been unloaded before the pause. This asks no file system. */
static bool is_still_mapped(const struct placing *placing, uint64_t address)
{
	const struct mapping *mapping = placing_mapping_at(placing, address);
	g_autofree char *link = placing_file_link(placing, mapping->start, mapping->end);
	struct stat unused;

	return !lstat(link, &unused);
}

/* The rest of the checks. Picks the thread that will make the missing mappings, if any. */
static struct error *check_paused(struct pause *pause, const struct placing *placing,
				  const GArray *changes, struct loan *loan)
{
	g_autoptr(GArray) missing = missing_mappings(placing);
	g_autoptr(GArray) ranges = g_array_new(FALSE, FALSE, sizeof(struct code_range));

	FOR_EACH(const struct paused_thread, thread, pause->threads)
		TRY(machine_check_thread(pause, thread));
	if (missing->len)
		TRY(loader_choose(pause, &placing->loader, missing, loan));
	if (missing->len && !is_still_mapped(placing, loan->address))
		return error_errno(EAGAIN, "its libraries keep changing");
	FOR_EACH(const struct change, change, changes) {
		const struct code_range inside = { change->address + 1,
						   change->address + JUMP_BYTES };

		if (change->spans_instructions)
			g_array_append_val(ranges, inside);
	}

	const struct code_range loader = { loan->address, loan->address + loader_bytes() };

	/* A heaptap that was killed a moment ago may have left a thread in its loader. */
	if (missing->len && loader_is_present(placing->memory, loan->address))
		g_array_append_val(ranges, loader);
	if (ranges->len && pause_finds_thread_in(pause, placing->mappings, ranges))
		return error_errno(EAGAIN, "a thread stays within the bytes to be patched");
	return NULL;
}

static struct error *check_filters(struct pause *pause, void *context)
{
	const struct placing *placing = context;
	g_autoptr(GArray) missing = missing_mappings(placing);
	struct loan loan;

	return loader_choose(pause, &placing->loader, missing, &loan);
}

static struct error *fill(const struct placing *placing, const struct gate_part *part)
{
	AUTO_CLOSE int fd = gate_part_open(placing, part, O_RDWR);
	const ssize_t size = (ssize_t)part->mapping.code_bytes;

	if (fd < 0 || (lseek(fd, 0, SEEK_END) != size &&
		       pwrite(fd, g_bytes_get_data(part->contents, NULL), size, 0) != size))
		return error_errno(errno, "cannot write the gate");
	injection_step();
	return NULL;
}

static void erase_left_loader(const struct pause *pause, const struct placing *placing)
{
	const struct code_range loader = { placing->left_loader,
					   placing->left_loader + loader_bytes() };
	g_autoptr(GArray) ranges = g_array_new(FALSE, FALSE, sizeof(loader));

	if (loader.start && loader_is_present(placing->memory, loader.start) &&
	    !pause_finds_thread_in(pause, placing->mappings, g_array_append_val(ranges, loader)) &&
	    pwrite(placing->memory, placing->under_left_loader, loader_bytes(),
		   (off_t)loader.start) < 0)
		error_log_debug(error_errno(errno, "cannot erase a loader"));
}

/* No thread can be inside a jump, and one that is inside a stub comes back after the jump. */
static struct error *remove_paused(struct pause *pause, void *placing)
{
	g_autoptr(GArray) changes = NULL;
	struct error *foreign_change = list_changes(placing, false, &changes);
	struct error *error = write_changes(placing, changes);

	erase_left_loader(pause, placing);
	error_keep_first(&error, foreign_change);
	return error;
}

static struct error *install_paused(struct pause *pause, void *context)
{
	const struct placing *placing = context;
	g_autoptr(GArray) changes = NULL;
	struct loan loan = { 0 };

	TRY(list_changes(placing, true, &changes));
	TRY(check_paused(pause, placing, changes, &loan));
	FOR_EACH(const struct gate_part, part, placing->parts) {
		if (!part->is_mapped)
			TRY(loader_map(pause, &loan, &part->mapping));
		TRY(fill(placing, part));
	}

	struct error *error = write_changes(placing, changes);

	if (error)
		error_log_debug(remove_paused(pause, context));
	return error;
}

static struct error *try_check(struct injector *injector, struct placing *placing,
			       G_GNUC_UNUSED struct installed_gate *gate)
{
	struct process_status status;

	TRY(check_running(injector, placing));
	TRY(process_read_status(process_live_thread(placing->pid), &status));
	if (!status.seccomp_mode)
		return transfers_await_end(placing->pid);
	return pause_process(placing->pid, placing->memory, PAUSE_ONE_THREAD, check_filters,
			     placing);
}

static struct error *try_install(struct injector *injector, struct placing *placing,
				 struct installed_gate *gate)
{
	g_autoptr(GArray) changes = NULL;

	TRY(check_running(injector, placing));
	TRY(list_changes(placing, true, &changes));
	if (changes->len)
		TRY(pause_process(placing->pid, placing->memory, PAUSE_ALL_THREADS, install_paused,
				  placing));
	*gate = (struct installed_gate){
		.state_address = gate_of(placing)->mapping.address + GATE_CODE_BYTES,
		.report_offset = gate_image()->report,
	};
	FOR_EACH(const struct gate_part, part, placing->parts)
		gate->unpatched += part->plan ? part->plan->unpatched : 0;

	void *key = GSIZE_TO_POINTER(gate_inode(placing));

	if (!g_hash_table_contains(injector->gate_files, key)) {
		const int fd = gate_part_open(placing, gate_of(placing), O_RDONLY);

		if (fd < 0)
			return error_errno(errno, "cannot open the gate");
		g_hash_table_insert(injector->gate_files, key, GINT_TO_POINTER(fd));
	}
	gate->file = GPOINTER_TO_INT(g_hash_table_lookup(injector->gate_files, key));
	return NULL;
}

/* A heaptap that was killed may have left its loader. A page's bytes beyond its file are 0. */
static void find_left_loader(struct placing *placing)
{
	FOR_EACH(const uint64_t, address, placing->loader.addresses) {
		if (!loader_is_present(placing->memory, *address))
			continue;

		const struct mapping *mapping = placing_mapping_at(placing, *address);
		g_autofree char *link = placing_file_link(placing, mapping->start, mapping->end);
		AUTO_CLOSE int file = open(link, O_RDONLY | O_CLOEXEC);
		g_autofree void *original = g_malloc0(loader_bytes());

		if (pread(file, original, loader_bytes(),
			  (off_t)(mapping->offset + *address - mapping->start)) < 0)
			continue;
		placing->left_loader = *address;
		placing->under_left_loader = g_steal_pointer(&original);
		return;
	}
}

static struct error *try_remove(G_GNUC_UNUSED struct injector *injector, struct placing *placing,
				G_GNUC_UNUSED struct installed_gate *gate)
{
	g_autoptr(GArray) changes = NULL;

	if (!gate_of(placing)->is_mapped || is_probed(placing))
		return NULL;

	struct error *error = list_changes(placing, false, &changes);

	if (!changes->len)
		return error;
	error_log_debug(error);
	TRY(check_sole_user(placing->pid));
	find_left_loader(placing);
	return pause_process(placing->pid, placing->memory, PAUSE_ALL_THREADS, remove_paused,
			     placing);
}

static struct error *retry(struct injector *injector, pid_t pid, struct installed_gate *gate,
			   struct error *(*attempt)(struct injector *, struct placing *,
						    struct installed_gate *))
{
	const uint64_t deadline_ns = clock_now_ns() + RETRY_NS;

	for (gulong wait_us = FIRST_RETRY_US;; wait_us += wait_us / 4) {
		AUTO_PLACING placing;
		struct error *error =
			placing_make(&placing, pid, injector->objects, injector->plans)
				?: attempt(injector, &placing, gate);

		/* A process that is ending can fail any check. */
		if (error && !thread_has_memory(process_live_thread(pid)))
			error->errnum = ESRCH;
		if (!error || error->errnum != EAGAIN || clock_now_ns() > deadline_ns)
			return error;
		error_log_debug(error);
		g_usleep(wait_us);
	}
}

bool injector_lock(pid_t pid, int mode, int *lock)
{
	if (*lock < 0)
		*lock = process_open(pid, "mem", O_RDONLY);
	return *lock < 0 || !flock(*lock, mode | LOCK_NB) || errno != EWOULDBLOCK;
}

struct error *injector_check(struct injector *injector, pid_t pid)
{
	int lock = -1;
	const bool is_free = injector_lock(pid, LOCK_EX, &lock);

	close_fd(&lock);
	if (!is_free)
		return error_new(HAS_ANOTHER_HEAPTAP);
	return retry(injector, pid, NULL, try_check);
}

struct error *injector_install(struct injector *injector, pid_t pid, struct installed_gate *gate)
{
	return retry(injector, pid, gate, try_install);
}

static gboolean is_same_file(G_GNUC_UNUSED void *inode, void *file, void *wanted)
{
	return file == wanted;
}

void injector_close_gate(struct injector *injector, int file)
{
	g_hash_table_foreach_remove(injector->gate_files, is_same_file, GINT_TO_POINTER(file));
}

bool injector_finds_gate(pid_t pid)
{
	g_autofree char *maps = NULL;

	return !failed(process_read(pid, "maps", &maps, NULL)) && strstr(maps, GATE_FILE_PREFIX);
}

struct error *injector_remove(struct injector *injector, pid_t pid)
{
	return retry(injector, pid, NULL, try_remove);
}

static bool holds_jump(const struct placing *placing, const struct gate_part *part,
		       const struct patch *patch)
{
	const uint64_t address = part->place.bias + patch->address;
	uint8_t found[JUMP_BYTES];

	return pread(placing->memory, found, JUMP_BYTES, (off_t)address) == JUMP_BYTES &&
	       jumps_to_stubs(placing, found, address);
}

static bool has_site_in(const struct object *object, const GArray *sites, const struct patch *patch)
{
	FOR_EACH(const struct probe_site, site, sites) {
		uint64_t address;

		if (elf_file_address_of(object->elf, site->file_offset, &address) &&
		    address - patch->address < patch->moved_bytes)
			return true;
	}
	return false;
}

static struct error *avoid_jumps(const struct placing *placing, const struct gate_part *part,
				 bool *has_jumps)
{
	g_autoptr(GArray) sites = NULL;
	unsigned unplaced;

	FOR_EACH(const struct patch, patch, part->plan->patches) {
		if (!holds_jump(placing, part, patch))
			continue;
		*has_jumps = true;
		if (!PROBES_BREAK_JUMPS)
			break;
		part->object->has_gate_jumps |= !part->object->has_probes;
		sites = sites ?: placement_plan(part->object, false, &unplaced);
		if (has_site_in(part->object, sites, patch))
			return error_new("a probe would break its jump in %s", patch->entry->name);
	}
	return NULL;
}

struct error *injector_avoid_jumps(struct injector *injector, pid_t pid, bool *has_jumps)
{
	*has_jumps = false;
	if (!injector_finds_gate(pid))
		return NULL;

	AUTO_PLACING placing;

	TRY(placing_make(&placing, pid, injector->objects, injector->plans));
	FOR_EACH(const struct gate_part, part, placing.parts)
		if (part->plan)
			TRY(avoid_jumps(&placing, part, has_jumps));
	return NULL;
}
