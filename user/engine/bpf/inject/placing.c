#include "engine/bpf/inject/placing.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/each.h"
#include "base/units.h"
#include "engine/bpf/inject/gate_image.h"
#include "engine/bpf/inject/injection.h"
#include "target/process.h"

#define STUBS_NAME "heaptap-gate-stubs"
/* Leaves the addresses that a null pointer with an offset would reach. */
#define LOWEST_ADDRESS (2 * MIB)
#define HIGHEST_ADDRESS (UINT64_C(1) << 48)
/* Some distances do not suit a jump. The step changes two bytes of the distance. */
#define PLACES_PER_GAP 8
#define PLACE_STEP_BYTES (17 * PAGE_BYTES)
#define MAX_PLACES_TRIED 64

const struct mapping *placing_mapping_at(const struct placing *placing, uint64_t address)
{
	FOR_EACH(const struct mapping, mapping, placing->mappings)
		if (address >= mapping->start && address < mapping->end)
			return mapping;
	return NULL;
}

char *placing_file_link(const struct placing *placing, uint64_t start, uint64_t end)
{
	return g_strdup_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64,
			       process_live_thread(placing->pid), start, end);
}

int gate_part_open(const struct placing *placing, const struct gate_part *part, int flags)
{
	g_autofree char *path = placing_file_link(placing, part->mapping.address,
						  part->mapping.address + part->mapping.code_bytes);
	AUTO_CLOSE int handle = open(path, O_PATH | O_CLOEXEC);
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", handle);
	AUTO_CLOSE int own = memfd_create(GATE_NAME, MFD_CLOEXEC);
	struct stat file, own_file;

	/* The target chooses what is mapped there, and heaptap must write to nothing but a memfd.
	 */
	if (fstat(handle, &file) || fstat(own, &own_file) || !S_ISREG(file.st_mode) ||
	    file.st_dev != own_file.st_dev)
		return -1;
	return open(link, flags | O_CLOEXEC);
}

/* A heaptap that was killed may have left the memfd empty. */
static bool holds_contents(const struct placing *placing, const struct gate_part *part)
{
	AUTO_CLOSE int fd = gate_part_open(placing, part, O_RDONLY);
	const size_t size = part->mapping.code_bytes;
	g_autofree void *found = g_malloc(size);
	const ssize_t length = pread(fd, found, size, 0);

	return !length || (length == (ssize_t)size &&
			   !memcmp(found, g_bytes_get_data(part->contents, NULL), size));
}

/* Returns false if the part cannot work at that address. */
static bool move_part(struct gate_part *part, uint64_t address)
{
	g_clear_pointer(&part->contents, g_bytes_unref);
	part->mapping.address = part->place.stubs = address;
	part->contents =
		part->plan ? patches_build_stubs(part->plan, &part->place) : gate_image_padded();
	return part->contents;
}

static bool is_taken(const struct placing *placing, uint64_t start, uint64_t end)
{
	FOR_EACH(const struct gate_part, part, placing->parts)
		if (start < part->mapping.address + part->mapping.total_bytes &&
		    end > part->mapping.address)
			return true;
	return false;
}

static bool has_state_after(const struct placing *placing, const struct mapping *code)
{
	FOR_EACH(const struct mapping, next, placing->mappings)
		if (next->start == code->end)
			return next->writable && !next->inode &&
			       next->end - next->start >= sizeof(struct gate_state);
	return false;
}

static bool find_mapped(const struct placing *placing, struct gate_part *part)
{
	g_autofree char *name = g_strconcat("/memfd:", part->mapping.name, NULL);

	FOR_EACH(const struct mapping, mapping, placing->mappings)
		if (g_str_equal(mapping->name, name) && mapping->executable &&
		    mapping->end - mapping->start == part->mapping.code_bytes &&
		    (part->plan || has_state_after(placing, mapping)) &&
		    !is_taken(placing, mapping->start, mapping->end) &&
		    move_part(part, mapping->start) && holds_contents(placing, part))
			return true;
	return false;
}

static int by_distance(const void *one, const void *other, void *near)
{
	const int64_t from = *(const int64_t *)near;
	const int64_t first = llabs(*(const int64_t *)one - from);
	const int64_t second = llabs(*(const int64_t *)other - from);

	return (first > second) - (first < second);
}

/* Takes the top of a gap, since the heap grows upwards; but the bottom of the gap under the stack.
 */
static GArray *list_free_places(const struct placing *placing, uint64_t size)
{
	GArray *places = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t low = LOWEST_ADDRESS;

	FOR_EACH(const struct mapping, above, placing->mappings) {
		const bool is_stack = g_str_equal(above->name, "[stack]");
		uint64_t start = is_stack ? low : above->start - size;

		for (unsigned i = 0; i < PLACES_PER_GAP; i++) {
			while (is_taken(placing, start, start + size))
				start += is_stack ? PAGE_BYTES : -PAGE_BYTES;

			const uint64_t end = start + size + (is_stack ? GIB : 0);

			if (start < low || start >= end || end > above->start ||
			    end >= HIGHEST_ADDRESS)
				break;
			g_array_append_val(places, start);
			start += is_stack ? PLACE_STEP_BYTES : -PLACE_STEP_BYTES;
		}
		low = MAX(low, above->end);
	}
	return places;
}

static bool find_room(const struct placing *placing, struct gate_part *part, uint64_t near)
{
	g_autoptr(GArray) places = list_free_places(placing, part->mapping.total_bytes);

	g_array_sort_with_data(places, by_distance, &near);
	for (guint i = 0; i < MIN(places->len, MAX_PLACES_TRIED); i++)
		if (move_part(part, g_array_index(places, uint64_t, i)))
			return true;
	return false;
}

static struct error *add_part(struct placing *placing, struct gate_part part, uint64_t near)
{
	part.is_mapped = find_mapped(placing, &part);

	const bool has_place = part.is_mapped || find_room(placing, &part, near);

	g_array_append_val(placing->parts, part);
	return has_place ? NULL : error_new("it has no free addresses near its allocator");
}

/* The rest of a segment's last page is executable, and holds no code. */
static void note_room_for_loader(struct placing *placing, const struct code_mapping *code)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(code->object->elf, &count);
	const uint64_t start = code->end - loader_bytes();
	Elf64_Shdr section;
	bool ends_segment = false;

	placing->loader.may_use_rseq |= elf_file_section(code->object->elf, "__rseq_cs", &section);
	for (size_t i = 0; i < count; i++) {
		const uint64_t first = code->bias + segments[i].p_vaddr;
		const uint64_t end = first + segments[i].p_memsz;

		if (segments[i].p_type != PT_LOAD)
			continue;
		if (first < code->end && end > start)
			return;
		ends_segment |= segments[i].p_flags & PF_X && code->end - end < PAGE_BYTES;
	}
	if (ends_segment)
		g_array_append_val(placing->loader.addresses, start);
}

/* A write to a shared mapping would change the file, and every process that maps it. */
static bool is_private_code(const struct placing *placing, uint64_t address)
{
	const struct mapping *mapping = placing_mapping_at(placing, address);

	return mapping && mapping->executable && !mapping->shared && mapping->inode;
}

static struct error *add_file(struct placing *placing, const struct code_mapping *code,
			      GHashTable *plans)
{
	struct object *object = code->object;
	struct file_patches *plan = g_hash_table_lookup(plans, object);

	if (elf_file_header(object->elf)->e_ident[EI_CLASS] != ELFCLASS64)
		return error_new("it is a 32-bit program");
	if (is_private_code(placing, code->start))
		note_room_for_loader(placing, code);
	if (!object_traits(object)->allocators)
		return NULL;
	FOR_EACH(const struct gate_part, part, placing->parts)
		if (part->object == object && part->place.bias == code->bias)
			return NULL;
	if (!plan) {
		TRY(patches_plan(object, &plan));
		g_hash_table_insert(plans, object, plan);
	}
	if (!plan->patches->len)
		return NULL;
	FOR_EACH(const struct patch, patch, plan->patches)
		if (!is_private_code(placing, code->bias + patch->address))
			return error_new("the code of %s is not mapped as a loader maps it",
					 object->path);

	const size_t size = patches_stub_bytes(plan);
	const uint64_t gate = g_array_index(placing->parts, struct gate_part, 0).mapping.address;

	return add_part(placing,
			(struct gate_part){ .mapping = { STUBS_NAME, 0, size, size },
					    .plan = plan,
					    .object = object,
					    .place = { .bias = code->bias, .gate = gate } },
			code->start);
}

static void clear_part(void *part)
{
	g_clear_pointer(&((struct gate_part *)part)->contents, g_bytes_unref);
}

struct error *placing_make(struct placing *placing, pid_t pid, struct object_cache *objects,
			   GHashTable *plans)
{
	g_autoptr(GArray) code = NULL;
	const struct gate_part gate = {
		.mapping = { GATE_NAME, 0, GATE_CODE_BYTES,
			     GATE_CODE_BYTES + whole_pages(sizeof(struct gate_state)) }
	};

	/* Opened first: after an exec, this descriptor reaches no memory. */
	*placing = (struct placing){ .pid = pid, .memory = process_open(pid, "mem", O_RDWR) };
	if (placing->memory < 0)
		return error_errno(errno == ENOENT ? ESRCH : errno, "cannot open its memory");
	placing->loader.addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	placing->parts = g_array_new(FALSE, FALSE, sizeof(struct gate_part));
	g_array_set_clear_func(placing->parts, clear_part);
	TRY(object_cache_scan_untraced(objects, pid, &code));
	TRY(maps_read(pid, &placing->mappings));
	if (!code->len)
		return error_errno(ESRCH, "it has ended");
	placing->refusal = add_part(placing, gate, HIGHEST_ADDRESS);
	FOR_EACH(const struct code_mapping, each, code)
		if (each->object && each->object->elf)
			error_keep_first(&placing->refusal, add_file(placing, each, plans));
	return NULL;
}

void placing_clear(struct placing *placing)
{
	close_fd(&placing->memory);
	g_clear_pointer(&placing->refusal, error_free);
	g_clear_pointer(&placing->under_left_loader, g_free);
	g_clear_pointer(&placing->mappings, g_array_unref);
	g_clear_pointer(&placing->loader.addresses, g_array_unref);
	g_clear_pointer(&placing->parts, g_array_unref);
}
