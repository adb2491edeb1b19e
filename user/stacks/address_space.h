/* One image's code over time: turns registers and a stack copy into a stack. */
#pragma once

#include "bpf/goroutine.h"
#include "stacks/stack_table.h"
#include "target/file_uses.h"
#include "unwind/rule.h"

struct address_space;

/* own_pid, the pid in the process's own namespace, and root locate its perf map file. */
struct address_space *address_space_new(struct stack_table *table, struct target_root *root,
					pid_t pid, pid_t own_pid);
/* For a fork's child, which starts with all of its parent's mappings. */
struct address_space *address_space_fork(const struct address_space *parent, pid_t pid,
					 pid_t own_pid);
void address_space_free(struct address_space *space);

/*
 * From time_ns on, the mapping replaces any that it overlaps. It may come before earlier stacks
 * that are still to be unwound, and more than once.
 */
void address_space_map(struct address_space *space, uint64_t time_ns,
		       const struct code_mapping *mapping);

/* The files of all the mappings so far. */
GArray *address_space_files(const struct address_space *space);

/* Before an export: names JIT code whose line in the perf map came after its stacks. */
void address_space_name_jit_code(struct address_space *space);

struct unwound {
	struct stack_ref stack;
	uint64_t top;	     /* the end of the stack bytes that were needed */
	bool wanted_more;    /* the walk ran past the end of the copy */
	uint64_t wanted_top; /* the copy then had to reach this address */
};

/* If goroutine_tid is not 0, the stack goes on in the goroutine that was set for that thread. */
struct unwound address_space_unwind(struct address_space *space, uint64_t time_ns,
				    const struct registers *registers,
				    const struct stack_copy *copy, pid_t goroutine_tid);

/* The first Go runtime that has been mapped. */
struct go_process address_space_go(const struct address_space *space);
/* The registers are those of Go's call of C, and `slot` is where that has put the goroutine. */
void address_space_set_goroutine(struct address_space *space, uint64_t time_ns, pid_t tid,
				 uint64_t slot, const struct registers *registers,
				 const struct stack_copy *copy);

/*
 * For an engine that walks stacks inside the target. Addresses are those that a cursor holds
 * (unwind/step.h). A rule stays right until other code is mapped at its address.
 */
struct unwind_rule address_space_rule(struct address_space *space, uint64_t time_ns,
				      uint64_t address);
/*
 * The stack made by a call at this address from within `caller`, which may be NO_STACK. An address
 * in no announced mapping is no frame: it has RULE_NONE, and gives `caller`. The result may be
 * NO_ROOM.
 */
stack_id address_space_callee(struct address_space *space, uint64_t time_ns, stack_id caller,
			      uint64_t address);
