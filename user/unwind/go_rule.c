#include "unwind/go_rule.h"

#include <glib.h>

#include "elf/go/table.h"

struct go_process go_process_of(struct elf_file *file)
{
	static const uint8_t store_rdi[] = { 0x48, 0x89, 0x7c, 0x24 }; /* mov %rdi, N(%rsp) */
	struct go_table *table = elf_go_table(file);
	const struct go_function *caller = table ? go_caller_of_c(table) : NULL;
	uint8_t code[512];

	if (!caller)
		return (struct go_process){ 0 };
	if (OWN_MACHINE == EM_AARCH64)
		return (struct go_process){ caller->address, caller->size, 0 };

	const size_t size =
		elf_file_read(file, caller->address, code, MIN(caller->size, sizeof(code)));
	const uint8_t *store = size ? memmem(code, size - 1, store_rdi, sizeof(store_rdi)) : NULL;

	return store ? (struct go_process){ caller->address, caller->size,
					    store[sizeof(store_rdi)] }
		     : (struct go_process){ 0 };
}

/* On arm64, Go keeps the return address at the bottom of a frame. */
static struct unwind_rule rule_for_frame(int32_t bytes)
{
	if (bytes < 0 || bytes > INT32_MAX - 8 ||
	    (!BYTES_PUSHED_BY_CALL && (!bytes || bytes / 8 > INT16_MAX)))
		return NO_RULE;
	return (struct unwind_rule){ .kind = RULE_PLAIN,
				     .base = BASE_SP,
				     .cfa_offset = bytes + BYTES_PUSHED_BY_CALL,
				     .return_slot = BYTES_PUSHED_BY_CALL ? -1 : -(bytes / 8) };
}

static struct unwind_rule rule_across_stacks(struct elf_file *file, const char *name,
					     struct unwind_rule rule)
{
	const struct go_process process = go_process_of(file);

	if (!name || rule.kind == RULE_NONE)
		return NO_RULE;
	if (g_str_equal(name, "runtime.asmcgocall") && process.code_bytes) {
		rule.kind = RULE_GOROUTINE;
		rule.cfa_addend = process.goroutine_slot;
		return rule;
	}
	/* C has called back. The goroutine goes on, but the C frames between lie elsewhere. */
	if (g_str_equal(name, "runtime.cgocallback")) {
		rule.flags = SKIPS_CALLERS;
		return rule;
	}
	/* These only align the stack for libc's mmap() and the like. */
	return g_str_has_prefix(name, "runtime.callCgo") ? FRAME_POINTER_RULE : NO_RULE;
}

/* Up to Go 1.20, a callback seems to return to the very start of this function. */
static bool is_start_of_switch(struct go_table *table, uint64_t pc)
{
	struct go_function function;

	return go_function_at(table, pc, &function) && function.address == pc &&
	       !g_strcmp0(go_function_name(table, function.name), "runtime.systemstack_switch");
}

bool go_rule(struct elf_file *file, uint64_t address, struct unwind_rule *rule)
{
	struct go_table *table = elf_go_table(file);
	struct go_function function;

	if (table && is_start_of_switch(table, address + 1)) {
		*rule = rule_for_frame(0);
		rule->flags = FOLLOWS_NO_CALL;
		return true;
	}
	if (!table || !go_function_at(table, address, &function))
		return false;
	*rule = rule_for_frame(go_value_at(table, &function, function.frame_sizes, address));
	if (function.flags & GO_IS_OUTERMOST)
		*rule = (struct unwind_rule){ .kind = RULE_OUTERMOST };
	else if (function.flags & GO_SWITCHES_STACKS)
		*rule = rule_across_stacks(file, go_function_name(table, function.name), *rule);
	else if (function.is_wrapper && rule->kind == RULE_PLAIN &&
		 go_value_at(table, &function, function.inlined_indexes, address) < 0)
		rule->flags = IS_HIDDEN;
	return true;
}
