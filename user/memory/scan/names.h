/* Names for the classes of blocks and for roots, from the process's code and never its data. */
#pragma once

#include "memory/scan/python/types.h"
#include "memory/scan/roots.h"
#include "profile/profile.h"

#define NO_CLASS 0
#define MAX_CLASSES (1 << 20)

struct scan_names;

/*
 * memory must stay open while classes and roots are being numbered, by one thread at a time.
 * symbol_folders may be NULL.
 */
struct scan_names *scan_names_new(struct process_memory *memory, const GArray *threads,
				  const char *const *symbol_folders);
void scan_names_free(struct scan_names *names);

/* The number of the class whose vtable a block's first word points at, or NO_CLASS. */
uint32_t scan_names_class(struct scan_names *names, uint64_t first_word);
/* The same for the type that a Python object points at. Its class is NO_CLASS if there is none. */
struct python_type scan_names_python_type(struct scan_names *names, uint64_t address);
/* Whether that is worth asking. Any thread may call this. */
bool scan_names_may_be_python_type(const struct scan_names *names, const struct block_set *blocks,
				   uint64_t address);
/* NO_CLASS unless a block has been found to be of this class. */
uint32_t scan_names_find_class(const struct scan_names *names, const char *text);

/* Takes the text, and returns the number of a root with that name. */
uint32_t scan_names_add_root(struct scan_names *names, char *text);

/*
 * The number of the name for the word at an address of a root: a symbol, a thread's function, or a
 * module and offset. The name holds up to *until. address is 0 for a root that is a value.
 * target_kind is any number that is equal for pointers to similar blocks, as an array has.
 */
uint32_t scan_names_root(struct scan_names *names, const struct root *root, uint64_t address,
			 uint64_t target_kind, uint64_t *until);

/* The texts last as long as the names. */
const char *scan_names_class_text(const struct scan_names *names, uint32_t class);
const char *scan_names_root_text(const struct scan_names *names, uint32_t root_name);
/* The words of one variable may have several numbers. This gives one for them all. */
uint32_t scan_names_whole_root(const struct scan_names *names, uint32_t root_name);
/* A new text such as ".items" for such a word, or NULL. */
char *scan_names_root_member(struct scan_names *names, uint32_t root_name);
/* held_bytes decides whether a separate debug file is worth loading for the file and line. */
struct frame scan_names_root_frame(struct scan_names *names, uint32_t root_name,
				   uint64_t held_bytes);
/* A new text such as ".items", or NULL if there is no DWARF for the class. */
char *scan_names_member(struct scan_names *names, uint32_t class, uint64_t offset);
/* Says which files lack the symbols for the roots that scan_names_root_frame() was asked for. */
void scan_names_add_notices(const struct scan_names *names, struct profile *profile);
/* Those files, as a new array of struct module. */
GArray *scan_names_unnamed_modules(const struct scan_names *names);
