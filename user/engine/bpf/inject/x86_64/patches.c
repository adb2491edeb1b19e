#include "engine/bpf/inject/x86_64/patches.h"

#include "base/each.h"
#include "elf/frame_index.h"
#include "elf/symbols/symbols.h"
#include "engine/bpf/inject/x86_64/gate_image.h"
#include "engine/bpf/probes/placement.h"
#include "isa/disassembler.h"

#define MAX_FUNCTION_BYTES (256 * 1024)
#define SCAN_BYTES (1024 * 1024)
#define SHORT_JUMP_REACH (JUMP_BYTES + 128)

enum opcode {
	OPCODE_ESCAPE = 0x0f,
	OPCODE_PUSH = 0x50, /* the low three bits are the register */
	OPCODE_POP = 0x58,
	OPCODE_SHORT_BRANCH = 0x70, /* the low four bits are the condition */
	OPCODE_NEAR_BRANCH = 0x80,  /* after OPCODE_ESCAPE */
	OPCODE_BREAKPOINT = 0xcc,
	OPCODE_CALL = 0xe8,
};

/* Machine code in the making. */
struct emitter {
	uint8_t *next;
	uint64_t address; /* of `next`, in the target */
	bool is_out_of_reach;
};

static void emit(struct emitter *out, const void *bytes, size_t size)
{
	memcpy(out->next, bytes, size);
	out->next += size;
	out->address += size;
}

#define EMIT(out, ...) emit(out, (uint8_t[]){ __VA_ARGS__ }, sizeof((uint8_t[]){ __VA_ARGS__ }))

/* `rest` more bytes of the instruction follow the distance. */
static void emit_distance(struct emitter *out, uint64_t target, size_t rest)
{
	const int64_t distance = (int64_t)(target - (out->address + sizeof(int32_t) + rest));

	out->is_out_of_reach |= distance != (int32_t)distance;
	emit(out, &(int32_t){ (int32_t)distance }, sizeof(int32_t));
}

static void emit_jump(struct emitter *out, uint64_t target)
{
	EMIT(out, OPCODE_JUMP);
	emit_distance(out, target, 0);
}

/* The callee returns to the function itself, where an exception finds its unwinding rules. */
static void emit_call(struct emitter *out, uint64_t target, uint64_t return_address)
{
	EMIT(out, 0x68); /* push $low */
	emit(out, &(uint32_t){ return_address }, sizeof(uint32_t));
	EMIT(out, 0xc7, 0x44, 0x24, 0x04); /* movl $high, 4(%rsp) */
	emit(out, &(uint32_t){ return_address >> 32 }, sizeof(uint32_t));
	emit_jump(out, target);
}

static bool emit_branch(struct emitter *out, const cs_insn *decoded, uint64_t target)
{
	const uint8_t *bytes = decoded->bytes;
	const bool is_near = bytes[0] == OPCODE_ESCAPE;

	if ((bytes[is_near] & 0xf0) != (is_near ? OPCODE_NEAR_BRANCH : OPCODE_SHORT_BRANCH))
		return false;
	EMIT(out, OPCODE_ESCAPE, OPCODE_NEAR_BRANCH | (bytes[is_near] & 0xf));
	emit_distance(out, target, 0);
	return true;
}

static bool emit_plain(struct emitter *out, const cs_insn *decoded, uint64_t bias)
{
	const cs_x86 *detail = &decoded->detail->x86;

	for (uint8_t i = 0; i < detail->op_count; i++) {
		const cs_x86_op *operand = &detail->operands[i];
		const size_t at = detail->encoding.modrm_offset + 1, end = at + sizeof(int32_t);
		int32_t distance;

		if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_EIP)
			return false;
		if (operand->type != X86_OP_MEM || operand->mem.base != X86_REG_RIP)
			continue;
		if (at < 2 || end > decoded->size || (decoded->bytes[at - 1] & 0xc7) != 0x05)
			return false;
		memcpy(&distance, decoded->bytes + at, sizeof(distance));
		if (distance != operand->mem.disp)
			return false;
		emit(out, decoded->bytes, at);
		emit_distance(out, bias + decoded->address + decoded->size + distance,
			      decoded->size - end);
		emit(out, decoded->bytes + end, decoded->size - end);
		return true;
	}
	emit(out, decoded->bytes, decoded->size);
	return true;
}

/* Emits what has the same effect at another address. Returns false if nothing has. */
static bool emit_moved(struct emitter *out, const struct instruction *moved, uint64_t bias)
{
	const cs_insn *decoded = moved->decoded;

	if (moved->flow == FLOW_BRANCH)
		return emit_branch(out, decoded, bias + moved->target);
	if (moved->flow == FLOW_LOST || (moved->flow == FLOW_CALL && !moved->target) ||
	    decoded->id == X86_INS_SYSCALL || decoded->id == X86_INS_INT3)
		return false;
	if (moved->flow == FLOW_CALL)
		emit_call(out, bias + moved->target, bias + decoded->address + decoded->size);
	else if (moved->target)
		emit_jump(out, bias + moved->target);
	else
		return emit_plain(out, decoded, bias);
	return true;
}

static uint64_t bit(unsigned number)
{
	return UINT64_C(1) << number;
}

/* The registers that a function's first instructions have used, a bit for each number. */
struct register_uses {
	uint64_t inputs; /* whose values at the entry matter */
	uint64_t changed;
	uint64_t pushed;
};

static bool reserves_stack(const cs_insn *decoded)
{
	const cs_x86_op *operands = decoded->detail->x86.operands;

	return decoded->id == X86_INS_SUB && operands[0].type == X86_OP_REG &&
	       operands[0].reg == X86_REG_RSP && operands[1].type == X86_OP_IMM;
}

static void note_read(struct register_uses *uses, unsigned id)
{
	uses->inputs |= bit(x86_64_register_number(id)) & ~uses->changed;
}

/* Whether the function can still start again after this instruction, once its stack is undone. */
static bool can_undo(const cs_insn *decoded, struct register_uses *uses)
{
	const cs_x86 *detail = &decoded->detail->x86;
	const cs_x86_op *first = &detail->operands[0];
	const unsigned id = decoded->id;
	const bool only_compares = id == X86_INS_CMP || id == X86_INS_TEST;

	if (id == X86_INS_ENDBR64 || id == X86_INS_NOP || reserves_stack(decoded))
		return true;
	for (const cs_x86_op *operand = first; operand < first + detail->op_count; operand++) {
		if (operand->type == X86_OP_MEM) {
			note_read(uses, operand->mem.base);
			note_read(uses, operand->mem.index);
		} else if (operand->type == X86_OP_REG &&
			   (operand != first || only_compares || id == X86_INS_PUSH)) {
			note_read(uses, operand->reg);
		}
	}
	if (only_compares)
		return true;

	const unsigned number = detail->op_count && first->type == X86_OP_REG && first->size >= 4
					? x86_64_register_number(first->reg)
					: 0;

	if (number && id == X86_INS_PUSH) {
		uses->pushed |= bit(number);
		return (decoded->bytes[decoded->size - 1] & 0xf8) == OPCODE_PUSH;
	}
	if (!number || (id != X86_INS_MOV && id != X86_INS_MOVABS && id != X86_INS_LEA))
		return false;
	uses->changed |= bit(number);
	return uses->pushed & bit(number) ||
	       (number <= X86_64_SCRATCH_REGISTERS && !(uses->inputs & bit(number)));
}

/* Puts the stack and the pushed registers back as they were before the instructions from `at`. */
static void emit_undoing(struct emitter *out, struct disassembler *disassembler,
			 const struct patch *patch, uint64_t at)
{
	struct instruction skipped;

	if (at == patch->address || !disassembler_read(disassembler, at, &skipped))
		return;
	emit_undoing(out, disassembler, patch, at + skipped.decoded->size);
	disassembler_read(disassembler, at, &skipped);
	if (skipped.decoded->id == X86_INS_PUSH) {
		emit(out, skipped.decoded->bytes, skipped.decoded->size);
		out->next[-1] += OPCODE_POP - OPCODE_PUSH;
	} else if (reserves_stack(skipped.decoded)) {
		EMIT(out, 0x48, 0x81, 0xc4); /* add $bytes, %rsp */
		emit(out, &(int32_t){ (int32_t)skipped.decoded->detail->x86.operands[1].imm },
		     sizeof(int32_t));
	}
}

/* Emits the function from its entry to the end of the jump, and a jump back. Completes the patch.
 */
static bool emit_prologue(struct emitter *out, struct disassembler *disassembler,
			  struct patch *patch, uint64_t bias)
{
	const uint64_t entry = patch->entry->address, end = patch->address + JUMP_BYTES;
	uint64_t at = entry;
	bool has_effect = false;

	patch->inner_starts = 0;
	while (at < end) {
		struct instruction moved;

		if (!disassembler_read(disassembler, at, &moved) || !emit_moved(out, &moved, bias))
			return false;
		patch->inner_starts |= has_effect ? bit(at - entry) : 0;
		patch->spans_instructions = at > patch->address;
		has_effect |= moved.decoded->id != X86_INS_ENDBR64 || at >= patch->address;
		at += moved.decoded->size;
		/* What follows a jump or a return is reached from elsewhere. */
		if (at < end && moved.flow != FLOW_NEXT && moved.flow != FLOW_BRANCH)
			return false;
	}
	emit_jump(out, bias + at);
	patch->moved_bytes = at - patch->address;
	return true;
}

static struct error *cannot_patch(const struct object *object, const struct patch *patch,
				  const char *reason)
{
	return error_new("%s in %s cannot be patched: %s", patch->entry->name, object->path,
			 reason);
}

static bool is_inner_start(const struct patch *patch, uint64_t address)
{
	const uint64_t offset = address - patch->entry->address;

	return offset < MAX_SKIPPED_BYTES + JUMP_BYTES && patch->inner_starts & bit(offset);
}

/* The patch that a jump to the address would break, or NULL. */
static const struct patch *patch_around(const GArray *patches, uint64_t address)
{
	if (address < g_array_index(patches, struct patch, 0).entry->address ||
	    address > g_array_index(patches, struct patch, patches->len - 1).address + JUMP_BYTES)
		return NULL;
	FOR_EACH(const struct patch, patch, patches)
		if (is_inner_start(patch, address))
			return patch;
	return NULL;
}

/* Takes every byte for the start of an instruction, so that no near jump or call is missed. */
static const struct patch *find_near_jump(const GArray *patches, struct machine_code code)
{
	for (size_t at = 0; at + JUMP_BYTES <= code.size; at++) {
		const uint8_t opcode = code.bytes[at];
		int32_t distance;

		if (opcode != OPCODE_JUMP && opcode != OPCODE_CALL &&
		    !(at && code.bytes[at - 1] == OPCODE_ESCAPE &&
		      (opcode & 0xf0) == OPCODE_NEAR_BRANCH))
			continue;
		memcpy(&distance, code.bytes + at + 1, sizeof(distance));

		const struct patch *hit =
			patch_around(patches, code.address + at + JUMP_BYTES + distance);

		if (hit)
			return hit;
	}
	return NULL;
}

static struct error *check_near_jumps(const struct object *object, const GArray *patches)
{
	size_t count;
	const Elf64_Phdr *segments = elf_file_segments(object->elf, &count);
	const size_t overlap = JUMP_BYTES + 1;
	g_autofree uint8_t *buffer = g_malloc(SCAN_BYTES + overlap);

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
			continue;
		for (uint64_t done = 0; done < segment->p_filesz; done += SCAN_BYTES) {
			const struct machine_code code = {
				buffer, MIN(SCAN_BYTES + overlap, segment->p_filesz - done),
				segment->p_vaddr + done
			};

			if (!elf_file_read_all(object->elf, code.address, buffer, code.size))
				return error_new("cannot read the code of %s", object->path);

			const struct patch *hit = find_near_jump(patches, code);

			if (hit)
				return cannot_patch(object, hit,
						    "a jump leads into its first bytes");
		}
	}
	return NULL;
}

/* Short jumps into the patch can come only from the instructions right after it. */
static bool is_clear_of_short_jumps(struct disassembler *disassembler, const struct patch *patch,
				    uint64_t end)
{
	struct instruction next;

	for (uint64_t at = patch->address; at < MIN(end, patch->address + SHORT_JUMP_REACH);
	     at += next.decoded->size)
		if (!disassembler_read(disassembler, at, &next) ||
		    is_inner_start(patch, next.target))
			return false;
	return true;
}

static bool can_patch(struct disassembler *disassembler, struct patch *patch, uint64_t end)
{
	struct gate_stub trial;
	struct emitter out = { trial.code, patch->address, false };

	/* The kernel may give up between two pages of one write. */
	return patch->address % PAGE_BYTES <= PAGE_BYTES - JUMP_BYTES &&
	       emit_prologue(&out, disassembler, patch, 0) &&
	       patch->address + patch->moved_bytes <= end &&
	       is_clear_of_short_jumps(disassembler, patch, end);
}

/*
 * Other tracers put their probes on a function's first instruction, and a probe on the jump would
 * crash the process. Next in worth is a jump that replaces one instruction, and so holds no thread.
 */
static int worth_of(const struct patch *patch)
{
	return 1 + 2 * (patch->address != patch->entry->address) + !patch->spans_instructions;
}

static struct error *plan_patch(const struct object *object, struct disassembler *disassembler,
				struct patch *best)
{
	const struct entry_point *entry = best->entry;
	const struct call_shape *shape = &entry->shape;
	const uint64_t end = entry->size ? entry->address + entry->size
					 : elf_function_end(object->elf, entry->address);
	struct register_uses uses = { .inputs = bit(shape->pointer_arg) | bit(shape->size_arg) |
						bit(shape->count_arg) };
	struct patch patch = *best;
	struct instruction skipped;
	int best_worth = 0;

	for (patch.address = entry->address; patch.address < entry->address + MAX_SKIPPED_BYTES;
	     patch.address += skipped.decoded->size) {
		if (can_patch(disassembler, &patch, end) && worth_of(&patch) > best_worth) {
			best_worth = worth_of(&patch);
			*best = patch;
		}
		if (!disassembler_read(disassembler, patch.address, &skipped) ||
		    !can_undo(skipped.decoded, &uses))
			break;
	}
	if (!best_worth ||
	    !elf_file_read_all(object->elf, best->address, best->original, best->moved_bytes))
		return cannot_patch(object, best, "its first instructions cannot be moved");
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
	if (entry->shape.size_arg == 2)
		return entry->shape.count_arg ? "mi_mallocn" : "mi_heap_malloc";
	if (entry->shape.size_arg != 1)
		return "mi_heap_mallocn";
	return strstr(entry->name, "align") ? "mi_malloc_aligned" : "mi_malloc";
}

/* The function that takes the same arguments as a throwing one and returns NULL instead; or 0. */
static uint64_t find_quiet_sibling(GHashTable *addresses, const struct entry_point *entry)
{
	if (entry->shape.allocator == ALLOCATOR_MIMALLOC)
		return strstr(entry->name, "theap") ? 0
						    : GPOINTER_TO_SIZE(g_hash_table_lookup(
							      addresses, mimalloc_sibling(entry)));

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

/* Whether the function hands its work to another entry point, or to another file. */
static bool calls_entry_point(struct object *object, struct disassembler *disassembler,
			      const struct entry_point *entry)
{
	const uint64_t end = entry->address + MIN(entry->size, MAX_FUNCTION_BYTES);
	struct instruction next;

	for (uint64_t at = entry->address; at < end && disassembler_read(disassembler, at, &next);
	     at += next.decoded->size)
		if (next.target != entry->address &&
		    entry_point_at(object_traits(object), next.target))
			return true;
	return false;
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

static int by_address(const void *one, const void *other)
{
	const struct patch *first = one, *second = other;

	return (first->address > second->address) - (first->address < second->address);
}

static struct error *plan_all(struct object *object, struct file_patches *plan)
{
	const struct object_traits *traits = object_traits(object);
	unsigned unplaced;
	g_autoptr(GArray) sites = placement_plan(object, true, &unplaced);
	g_autoptr(GHashTable) addresses = NULL;
	AUTO(disassembler) *disassembler = disassembler_new(EM_X86_64, object->elf);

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
			if (!patch.quiet_sibling) {
				plan->unpatched += !calls_entry_point(object, disassembler, entry);
				continue;
			}
		}
		TRY(plan_patch(object, disassembler, &patch));
		g_array_append_val(plan->patches, patch);
	}
	if (!plan->patches->len)
		return NULL;
	g_array_sort(plan->patches, by_address);
	FOR_EACH(const struct entry_point, entry, traits->entry_points)
		if (patch_around(plan->patches, entry->address))
			return cannot_patch(object, patch_around(plan->patches, entry->address),
					    "another function starts in its first bytes");
	return check_near_jumps(object, plan->patches);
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
	return (plan->patches->len * sizeof(struct gate_stub) + PAGE_BYTES - 1) & -PAGE_BYTES;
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
	AUTO(disassembler) *disassembler = disassembler_new(EM_X86_64, plan->object->elf);
	g_autofree struct gate_stub *stubs = g_malloc0(patches_stub_bytes(plan));

	for (guint i = 0; i < plan->patches->len; i++) {
		struct patch *patch = &g_array_index(plan->patches, struct patch, i);
		struct gate_stub *stub = &stubs[i];
		const uint64_t address = place->stubs + i * sizeof(*stub);
		struct emitter out = { stub->code, address, false };

		memset(stub->code, OPCODE_BREAKPOINT, sizeof(stub->code));
		stub->handler = place->gate + handler_offset(&patch->entry->shape);
		stub->quiet_sibling = patch->quiet_sibling ? place->bias + patch->quiet_sibling : 0;
		stub->shape = patch->entry->shape;
		emit_undoing(&out, disassembler, patch, patch->entry->address);
		EMIT(&out, 0xff, 0x15); /* call *handler(%rip) */
		emit_distance(&out, address + offsetof(struct gate_stub, handler), 0);
		if (!emit_prologue(&out, disassembler, patch, place->bias) || out.is_out_of_reach ||
		    ABS((int64_t)(address - place->bias - patch->address)) > INT32_MAX - JUMP_BYTES)
			return NULL;
	}
	return g_bytes_new_take(g_steal_pointer(&stubs), patches_stub_bytes(plan));
}

void patches_patched_bytes(const struct file_patches *plan, guint index,
			   const struct stub_place *place, uint8_t bytes[MAX_MOVED_BYTES])
{
	const struct patch *patch = &g_array_index(plan->patches, struct patch, index);
	struct emitter out = { bytes, place->bias + patch->address, false };

	memcpy(bytes, patch->original, MAX_MOVED_BYTES);
	emit_jump(&out, place->stubs + index * sizeof(struct gate_stub));
}
