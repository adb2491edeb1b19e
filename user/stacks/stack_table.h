/* Every distinct stack of a trace, shared by all its images. */
#pragma once

#include "naming/naming.h"
#include "stacks/stack_budget.h"
#include "unwind/rule.h"

/* A stack as the tables of sites know it. */
struct stack_ref {
	stack_id id;
	bool complete;
	bool had_no_room; /* and so is NO_STACK */
};

/* Stands for a new location or stack once the budget is spent, and for all of its callees. */
#define NO_ROOM UINT32_MAX

/* From an id that may be NO_ROOM. */
static inline struct stack_ref stack_ref_of(stack_id id, bool complete)
{
	return id == NO_ROOM ? (struct stack_ref){ .had_no_room = true }
			     : (struct stack_ref){ .id = id, .complete = complete };
}

struct stack_table;

/* The budget, and every object passed to the table, must outlive the table. */
struct stack_table *stack_table_new(struct stack_budget *budget);
void stack_table_free(struct stack_table *table);

/* An instruction that stacks pass through. */
struct code_point {
	struct unwind_rule rule;
	uint32_t location;
};

/* By the file's own address. Its rule is compiled once, for all images. */
struct code_point stack_table_file_point(struct stack_table *table, struct object *object,
					 uint64_t address);
/* Before the object is closed: names its points on another thread, and then closes the file too. */
void stack_table_let_go(struct stack_table *table, struct object *object);
/* Frees what was parsed of a closed object. Its points keep their rules and names. */
void stack_table_unload(struct stack_table *table, struct object *object);
/*
 * A point in code that has no file. All points of one name share a location, so that a function is
 * one frame however often it is compiled. *name may be NULL, and is changed to the table's copy.
 */
struct code_point stack_table_jit_point(struct stack_table *table, uint64_t address,
					const char **name, bool skips_callers);
/* For a point that was made without a name. */
void stack_table_name_jit_point(struct stack_table *table, uint32_t location, const char *name);

/* A line of a Python function; file may be NULL. The result may be NO_ROOM. */
uint32_t stack_table_python_location(struct stack_table *table, const char *function,
				     const char *file, uint32_t line);

/* The file that a location is in, or NULL; and the file's own address. */
const struct object *stack_table_object_at(const struct stack_table *table, uint32_t location,
					   uint64_t *address);

/* The stack made by a call at a location from within `caller`, which may be NO_STACK. */
stack_id stack_table_callee(struct stack_table *table, stack_id caller, uint32_t location);
/* The innermost location of a stack other than NO_STACK, and the stack of its caller. */
struct stack_node stack_table_node(const struct stack_table *table, stack_id stack);
/* Whether frames may be missing within a stack, even if it reaches its start. */
bool stack_table_has_gap(const struct stack_table *table, stack_id stack);
/* The stack of up to MAX_STACK_DEPTH locations, innermost first. */
stack_id stack_table_intern(struct stack_table *table, const uint32_t *locations, size_t count);

/*
 * Copies the tree into a profile, keeping the ids. It is quick, since naming is left to the job
 * that it returns. That may run on another thread, one job at a time, while the table is in use.
 */
struct naming_job *stack_table_export(struct stack_table *table, struct profile *profile);
