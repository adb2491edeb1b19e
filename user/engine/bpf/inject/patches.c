#include "engine/bpf/inject/patches.h"

#include "base/each.h"
#include "elf/frame_index.h"
#include "elf/symbols/symbols.h"
#include "engine/bpf/inject/gate_image.h"
#include "engine/bpf/inject/machine.h"
#include "engine/bpf/probes/placement.h"

struct error *patch_refusal(const struct object *object, const struct patch *patch,
			    const char *reason)
{
	return error_new("%s in %s cannot be patched: %s", patch->entry->name, object->path,
			 reason);
}

static struct error *plan_patch(const struct object *object, struct disassembler *disassembler,
				struct patch *patch)
{
	const struct entry_point *entry = patch->entry;
	const uint64_t end = entry->size ? entry->address + entry->size
					 : elf_function_end(object->elf, entry->address);

	if (!machine_plan_patch(disassembler, patch, end) ||
	    !elf_file_read_all(object->elf, patch->address, patch->original, patch->moved_bytes))
		return patch_refusal(object, patch, "its first instructions cannot be moved");
	return NULL;
}

static void list_new_symbol(const struct elf_symbol *symbol, void *addresses)
{
	if (symbol->is_defined && symbol->type == STT_FUNC &&
	    (g_str_has_prefix(symbol->name, "_Zn") || strstr(symbol->name, "_new") ||
	     g_str_has_prefix(symbol->name, "mi_")))
		g_hash_table_insert(addresses, g_strdup(symbol->name),
				    GSIZE_TO_POINTER(symbol->address));
}

/* mimalloc's quiet operators let the exception of a new-handler pass, which its C functions lack.
 */
static const char *mimalloc_sibling(const struct entry_point *entry)
{
	const struct call_shape *shape = &entry->shape;

	if (strstr(entry->name, "theap"))
		return shape->count_arg ? "mi_theap_calloc" : "mi_theap_malloc";
	if (strstr(entry->name, "heap"))
		return shape->count_arg ? "mi_heap_mallocn" : "mi_heap_malloc";
	if (shape->count_arg)
		return "mi_mallocn";
	return strstr(entry->name, "align") ? "mi_malloc_aligned" : "mi_malloc";
}

/* The function that takes the same arguments as a throwing one and returns NULL instead; or 0. */
static uint64_t find_quiet_sibling(GHashTable *addresses, const struct entry_point *entry)
{
	if (entry->shape.allocator == ALLOCATOR_MIMALLOC)
		return GPOINTER_TO_SIZE(g_hash_table_lookup(addresses, mimalloc_sibling(entry)));

	g_autoptr(GList) names =
		g_list_sort(g_hash_table_get_keys(addresses), (GCompareFunc)strcmp);

	for (const GList *name = names; name; name = name->next) {
		if (GPOINTER_TO_SIZE(g_hash_table_lookup(addresses, name->data)) != entry->address)
			continue;

		g_autofree char *quiet = g_strconcat(
			name->data,
			g_str_has_prefix(name->data, "_Zn") ? "RKSt9nothrow_t" : "_nothrow", NULL);
		const uint64_t address = GPOINTER_TO_SIZE(g_hash_table_lookup(addresses, quiet));

		if (address && address != entry->address)
			return address;
	}
	return 0;
}

/* Exact tracing leaves out the functions that only forward to another, and so does the gate. */
static bool has_probe_site(const struct object *object, const GArray *sites,
			   const struct entry_point *entry)
{
	FOR_EACH(const struct probe_site, site, sites) {
		uint64_t address;

		if (site->shape.action != CALL_RET &&
		    elf_file_address_of(object->elf, site->file_offset, &address) &&
		    address - entry->address < MAX(entry->size, 1))
			return true;
	}
	return false;
}

static GArray *usual_sites(struct object copy, unsigned *unplaced)
{
	copy.has_gate_jumps = false;
	return placement_plan(&copy, true, unplaced);
}

static int by_address(const void *one, const void *other)
{
	const struct patch *first = one, *second = other;

	return (first->address > second->address) - (first->address < second->address);
}

static struct error *plan_all(struct object *object, struct file_patches *plan)
{
	const struct object_traits *traits = object_traits(object);
	unsigned unplaced;
	g_autoptr(GArray) sites = usual_sites(*object, &unplaced);
	g_autoptr(GHashTable) addresses = NULL;
	AUTO(disassembler) *disassembler = disassembler_new(NATIVE_MACHINE, object->elf);

	if (traits->allocators & 1U << ALLOCATOR_SANITIZER)
		return error_new(
			"it runs under a sanitizer, which would take the gate for a caller");
	if (unplaced)
		return error_new("%u entry points in %s cannot be decoded", unplaced, object->path);
	FOR_EACH(const struct entry_point, entry, traits->entry_points) {
		struct patch patch = { .entry = entry };

		if (!call_is_counted(entry->shape.action) || entry->is_resolver ||
		    !has_probe_site(object, sites, entry))
			continue;
		if (entry->shape.action == CALL_NEW) {
			if (!addresses) {
				addresses = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
								  NULL);
				elf_each_symbol(object->elf, list_new_symbol, addresses);
			}
			patch.quiet_sibling = find_quiet_sibling(addresses, entry);
			if ((!patch.quiet_sibling ||
			     entry->shape.allocator == ALLOCATOR_MIMALLOC) &&
			    placement_calls_allocator(object, entry))
				continue;
			if (!patch.quiet_sibling) {
				plan->unpatched++;
				continue;
			}
		}
		TRY(plan_patch(object, disassembler, &patch));
		g_array_append_val(plan->patches, patch);
	}
	if (!plan->patches->len)
		return NULL;
	g_array_sort(plan->patches, by_address);
	return machine_check_arrivals(object, plan->patches);
}

struct error *patches_plan(struct object *object, struct file_patches **out)
{
	struct file_patches *plan = g_new0(struct file_patches, 1);

	plan->object = object;
	plan->patches = g_array_new(FALSE, FALSE, sizeof(struct patch));

	struct error *error = plan_all(object, plan);

	if (error)
		patches_free(plan);
	else
		*out = plan;
	return error;
}

void patches_free(struct file_patches *plan)
{
	g_array_unref(plan->patches);
	g_free(plan);
}

size_t patches_stub_bytes(const struct file_patches *plan)
{
	return whole_pages(plan->patches->len * sizeof(struct gate_stub));
}

static uint32_t handler_offset(const struct call_shape *shape)
{
	if (shape->action == CALL_FREE && shape->pointer_arg == 1)
		return gate_image()->enter_free;
	if (!shape->pointer_arg && shape->size_arg == 1 && !shape->count_arg)
		return gate_image()->enter_malloc;
	return gate_image()->enter_any;
}

GBytes *patches_build_stubs(const struct file_patches *plan, const struct stub_place *place)
{
	AUTO(disassembler) *disassembler = disassembler_new(NATIVE_MACHINE, plan->object->elf);
	g_autofree struct gate_stub *stubs = g_malloc0(patches_stub_bytes(plan));

	for (guint i = 0; i < plan->patches->len; i++) {
		const struct patch *patch = &g_array_index(plan->patches, struct patch, i);
		struct gate_stub *stub = &stubs[i];
		const uint64_t address = place->stubs + i * sizeof(*stub);
		uint8_t jump[JUMP_BYTES];

		stub->handler = place->gate + handler_offset(&patch->entry->shape);
		stub->entry = place->bias + patch->entry->address;
		stub->quiet_sibling = patch->quiet_sibling ? place->bias + patch->quiet_sibling : 0;
		stub->shape = patch->entry->shape;
		if (!machine_emit_stub(disassembler, patch, place->bias, stub, address) ||
		    !machine_emit_jump(jump, place->bias + patch->address, address))
			return NULL;
	}
	return g_bytes_new_take(g_steal_pointer(&stubs), patches_stub_bytes(plan));
}
