#include "target/python/interpreter.h"

#include <glib.h>
#include <string.h>

#include "elf/symbols/symbols.h"
#include "unwind/frame_table.h"

/* Ten times the size in any known build. */
#define MAX_LOOP_BYTES (1 << 20)
/* Bytes that only look like a jump do not lead to one function this often. */
#define JUMPS_TO_A_PART 8
#define CONDITIONAL_JUMP_BYTES 6
#define FIRST_CANDIDATE_LEVEL 0xc

struct python_symbols {
	struct python_interpreter *interpreter;
	uint64_t version_number; /* the address of Py_Version */
	const struct python_version *by_function;
	bool has_no_gil;
};

static void note_symbol(const struct elf_symbol *symbol, void *context)
{
	struct python_symbols *found = context;

	if (!symbol->is_defined)
		return;
	if (g_str_equal(symbol->name, "_PyRuntime"))
		found->interpreter->runtime = symbol->address;
	else if (g_str_equal(symbol->name, "_PyEval_EvalFrameDefault"))
		found->interpreter->loop[0] =
			(struct python_span){ symbol->address, symbol->address + symbol->size };
	else if (g_str_equal(symbol->name, "Py_Version"))
		found->version_number = symbol->address;
	else if (g_str_equal(symbol->name, "_Py_DecRefShared"))
		found->has_no_gil = true;
	for (size_t i = 0; i < python_version_count && python_versions[i].new_function; i++)
		if (g_str_equal(symbol->name, python_versions[i].new_function) &&
		    (!found->by_function || found->by_function->minor < python_versions[i].minor))
			found->by_function = &python_versions[i];
}

/* The layout may still change in an alpha or beta release. */
static const struct python_version *version_numbered(struct elf_file *file, uint64_t address)
{
	uint32_t number = 0;

	elf_file_read_all(file, address, &number, sizeof(number));
	for (size_t i = 0; i < python_version_count; i++)
		if (number >> 16 == (3U << 8 | python_versions[i].minor) &&
		    (number >> 4 & 0xf) >= FIRST_CANDIDATE_LEVEL)
			return &python_versions[i];
	return NULL;
}

static bool read_declared(struct elf_file *file, uint64_t address, uint16_t *offset)
{
	uint64_t value = 0;

	elf_file_read_all(file, address, &value, sizeof(value));
	*offset = value;
	return value && value < PYTHON_ABSENT;
}

static bool read_layout(struct elf_file *file, const struct python_version *version,
			uint64_t runtime, struct python_layout *layout)
{
	*layout = version->layout;
	return !version->declared.first_interpreter ||
	       (read_declared(file, runtime + version->declared.first_interpreter,
			      &layout->runtime.first_interpreter) &&
		read_declared(file, runtime + version->declared.next_interpreter,
			      &layout->interpreter.next) &&
		read_declared(file, runtime + version->declared.first_thread,
			      &layout->interpreter.first_thread));
}

static struct python_span segment_around(const struct elf_file *file, uint64_t address)
{
	size_t count;
	const Elf64_Phdr *segment = elf_file_segments(file, &count);

	for (; count--; segment++)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz)
			return (struct python_span){ segment->p_vaddr,
						     segment->p_vaddr + segment->p_memsz };
	return (struct python_span){ 0 };
}

static bool span_contains(struct python_span span, uint64_t address)
{
	return address >= span.start && address < span.end;
}

static int compare_addresses(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The sorted targets of x86-64's conditional jumps from the function to other code. */
static GArray *jumps_out_of(const struct elf_file *file, struct python_span function,
			    struct python_span text)
{
	const size_t wanted = MIN(function.end - function.start, MAX_LOOP_BYTES);
	g_autofree uint8_t *code = g_malloc(wanted);
	const size_t size = elf_file_read(file, function.start, code, wanted);
	GArray *targets = g_array_new(FALSE, FALSE, sizeof(uint64_t));

	for (size_t at = 0; at + CONDITIONAL_JUMP_BYTES <= size; at++) {
		int32_t distance;

		if (code[at] != 0x0f || code[at + 1] >> 4 != 8)
			continue;
		memcpy(&distance, code + at + 2, sizeof(distance));

		const uint64_t target = function.start + at + CONDITIONAL_JUMP_BYTES + distance;

		if (span_contains(text, target) && !span_contains(function, target))
			g_array_append_val(targets, target);
	}
	g_array_sort(targets, compare_addresses);
	return targets;
}

static uint64_t end_of_function(struct frame_table *table, uint64_t start)
{
	uint64_t inside = start;

	for (uint64_t step = MAX_LOOP_BYTES; step; step /= 2)
		if (frame_table_start_of(table, inside + step) == start)
			inside += step;
	return inside + 1;
}

/* The compiler moves rare paths to a part of their own, whose symbol a stripped file lacks. */
static void find_cold_parts(struct elf_file *file, struct python_interpreter *interpreter)
{
	const struct python_span hot = interpreter->loop[0];
	g_autoptr(GArray) targets = jumps_out_of(file, hot, segment_around(file, hot.start));
	const uint64_t *target = (const uint64_t *)targets->data;
	struct frame_table *table = frame_table_open(file);
	unsigned parts = 1;

	for (guint i = 0; i + JUMPS_TO_A_PART <= targets->len && parts < PYTHON_MAX_LOOP_PARTS;
	     i++) {
		if (python_loop_contains(interpreter, target[i]))
			continue;

		const uint64_t start = frame_table_start_of(table, target[i + JUMPS_TO_A_PART - 1]);

		if (start && start <= target[i])
			interpreter->loop[parts++] =
				(struct python_span){ start, end_of_function(table, start) };
	}
	frame_table_close(table);
}

struct python_interpreter *python_interpreter_examine(struct elf_file *file)
{
	struct python_interpreter *interpreter = g_new0(struct python_interpreter, 1);
	struct python_symbols found = { .interpreter = interpreter };

	elf_each_symbol(file, note_symbol, &found);

	const struct python_version *version =
		found.version_number ? version_numbered(file, found.version_number)
				     : found.by_function;

	if (!version || found.has_no_gil || !interpreter->runtime ||
	    !read_layout(file, version, interpreter->runtime, &interpreter->layout))
		return memset(interpreter, 0, sizeof(*interpreter));
	interpreter->version = version;
	interpreter->data = segment_around(file, interpreter->runtime);
	if (elf_file_header(file)->e_machine == EM_X86_64)
		find_cold_parts(file, interpreter);
	return interpreter;
}

bool python_loop_contains(const struct python_interpreter *interpreter, uint64_t address)
{
	for (size_t i = 0; i < PYTHON_MAX_LOOP_PARTS; i++)
		if (span_contains(interpreter->loop[i], address))
			return true;
	return false;
}
