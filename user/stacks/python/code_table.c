#include "stacks/python/code_table.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/flat_table.h"
#include "bpf/python/objects.h"
#include "stacks/python/lines.h"
#include "target/process.h"
#include "target/python/text.h"

/* A program can make code objects without end. */
#define GENERATION_BYTES (16 << 20)
#define COST_OF_CODE 256
#define COST_OF_INSTRUCTION 48
#define UNREAD_NAME "[unknown]"

struct known_code {
	uint64_t key;
	char *function;
	char *file; /* or NULL */
	int32_t first_traceable;
	struct python_line_table lines; /* without bytes if the table could not be read */
};

struct known_instruction {
	uint64_t key;
	uint32_t location;
};

/* What was described under one salt. */
struct generation {
	struct flat_table codes;
	struct flat_table instructions;
	size_t bytes;
};

struct python_code_table {
	struct stack_table *stacks;
	const struct python_interpreter *interpreter;
	pid_t pid;
	struct generation current;
	struct generation previous;
};

struct python_memory {
	int fd;
};

PYTHON_INLINE const void *python_view(struct python_memory *memory, void *buffer, __u64 address,
				      __u32 bytes)
{
	return pread(memory->fd, buffer, bytes, address) == bytes ? buffer : NULL;
}

struct python_code_table *python_code_table_new(struct stack_table *stacks,
						const struct python_interpreter *interpreter,
						pid_t pid)
{
	struct python_code_table *table = g_new(struct python_code_table, 1);

	*table = (struct python_code_table){ .stacks = stacks,
					     .interpreter = interpreter,
					     .pid = pid };
	return table;
}

static void generation_clear(struct generation *generation)
{
	FLAT_EACH(&generation->codes, struct known_code, code) {
		g_free(code->function);
		g_free(code->file);
		g_free((void *)code->lines.bytes);
	}
	flat_clear(&generation->codes);
	flat_clear(&generation->instructions);
}

void python_code_table_free(struct python_code_table *table)
{
	generation_clear(&table->current);
	generation_clear(&table->previous);
	g_free(table);
}

/*
 * Reads a text that a probe could not, as its page was not resident. Returns false if the code
 * object is corrupt, and leaves the text unread if the code object or the process has gone.
 */
static bool read_text_late(const struct python_code_table *table, uint64_t code,
			   enum python_text_kind kind, struct python_text *text, uint8_t **contents)
{
	const struct python_layout *layout = &table->interpreter->layout;
	AUTO_CLOSE int fd = process_open(table->pid, "mem", O_RDONLY);
	struct python_memory memory = { fd };
	struct python_text found;

	python_find_text(&memory, layout, code, kind, &found);

	g_autofree uint8_t *copy = g_malloc(found.bytes + 1);
	const bool is_read = found.width && python_view(&memory, copy, found.address, found.bytes);

	/* Only a code object that is still there keeps its texts from being reused. */
	if (found.object != text->object || !python_is_code(&memory, layout, code))
		return true;
	*text = found;
	*contents = g_steal_pointer(&copy);
	return is_read;
}

/* Sets a new copy of the contents, or NULL if they could not be read. False if they are corrupt. */
static bool take_text(const struct python_code_table *table, const struct python_code *code,
		      size_t size, enum python_text_kind kind, struct python_text *text,
		      uint8_t **contents)
{
	const uint8_t *const places[] = { code->name, code->file, code->lines };

	memcpy(text, &code->texts[kind], sizeof(*text));
	if (!text->width)
		return read_text_late(table, code->address, kind, text, contents) &&
		       text->width <= sizeof(gunichar);
	if (text->width > sizeof(gunichar) || text->bytes > python_text_room(kind) ||
	    places[kind] + text->bytes > (const uint8_t *)code + size)
		return false;
	*contents = memcpy(g_malloc(text->bytes + 1), places[kind], text->bytes);
	return true;
}

bool python_code_table_add(struct python_code_table *table, const struct python_code *code,
			   size_t size)
{
	const uint64_t key = *(const volatile __u64 *)&code->key;
	struct python_text texts[PYTHON_TEXTS];
	g_autofree uint8_t *name = NULL;
	g_autofree uint8_t *file = NULL;
	g_autofree uint8_t *lines = NULL;

	if (!key || FLAT_FIND(&table->current.codes, struct known_code, key) ||
	    !take_text(table, code, size, PYTHON_NAME, &texts[PYTHON_NAME], &name) ||
	    !take_text(table, code, size, PYTHON_FILE, &texts[PYTHON_FILE], &file) ||
	    !take_text(table, code, size, PYTHON_LINES, &texts[PYTHON_LINES], &lines))
		return false;

	const bool is_full = table->current.bytes > GENERATION_BYTES;

	if (is_full) {
		generation_clear(&table->previous);
		table->previous = table->current;
		table->current = (struct generation){ 0 };
	}
	*FLAT_ENSURE(&table->current.codes, struct known_code, key) = (struct known_code){
		.key = key,
		.function = name ? python_text_to_utf8(&texts[PYTHON_NAME], name)
				 : g_strdup(UNREAD_NAME),
		.file = file ? python_text_to_utf8(&texts[PYTHON_FILE], file) : NULL,
		.first_traceable = code->first_traceable,
		.lines = { table->interpreter->version->line_format, code->first_line,
			   g_steal_pointer(&lines), texts[PYTHON_LINES].bytes },
	};
	table->current.bytes += COST_OF_CODE;
	for (int kind = 0; kind < PYTHON_TEXTS; kind++)
		table->current.bytes += texts[kind].bytes;
	return is_full;
}

enum python_frame_state python_code_table_locate(struct python_code_table *table,
						 const struct python_frame *frame,
						 uint32_t *location)
{
	const struct known_code *code =
		FLAT_FIND(&table->current.codes, struct known_code, frame->key)
			?: FLAT_FIND(&table->previous.codes, struct known_code, frame->key);

	if (!code)
		return PYTHON_FRAME_CORRUPT;
	if (frame->instruction < code->first_traceable && !(frame->flags & PYTHON_IN_GENERATOR))
		return PYTHON_FRAME_HIDDEN;

	const uint64_t key = python_mix(frame->key, (uint32_t)frame->instruction) | 1ULL << 63;
	const struct known_instruction *known =
		FLAT_FIND(&table->current.instructions, struct known_instruction, key);

	if (known) {
		*location = known->location;
		return PYTHON_FRAME_RUNS;
	}
	*location = stack_table_python_location(
		table->stacks, code->function, code->file,
		code->lines.bytes ? python_line_at(&code->lines, frame->instruction) : 0);
	if (table->current.bytes <= GENERATION_BYTES) {
		FLAT_ENSURE(&table->current.instructions, struct known_instruction, key)->location =
			*location;
		table->current.bytes += COST_OF_INSTRUCTION;
	}
	return PYTHON_FRAME_RUNS;
}
