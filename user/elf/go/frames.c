#include "elf/go/frames.h"

#include "elf/go/table.h"

static const char *keep(GStringChunk *strings, const char *text)
{
	return text ? g_string_chunk_insert(strings, text) : NULL;
}

static void add_frame(struct go_table *table, const struct go_function *function, uint32_t name,
		      uint64_t address, GStringChunk *strings, struct source_frames *source)
{
	const int32_t file = go_value_at(table, function, function->files, address);
	const int32_t line = go_value_at(table, function, function->lines, address);
	struct source_frame *frame = &source->frames[source->count++];

	frame->function = keep(strings, go_function_name(table, name));
	frame->file = keep(strings, go_file_name(table, function, file));
	frame->line = MAX(line, 0);
	source->is_damaged |= !frame->function;
}

bool go_source_at(struct elf_file *file, uint64_t address, GStringChunk *strings,
		  struct source_frames *source)
{
	struct go_table *table = elf_go_table(file);
	struct go_function function;
	struct go_inlined_call call;

	if (!table || !go_function_at(table, address, &function))
		return false;
	source->count = 0;
	source->is_damaged = false;
	for (unsigned depth = 1; depth < MAX_SOURCE_FRAMES; depth++) {
		const int32_t index =
			go_value_at(table, &function, function.inlined_indexes, address);

		if (index < 0)
			break;
		if (!go_inlined_call(table, &function, index, &call)) {
			source->is_damaged = true;
			break;
		}
		if (!call.is_wrapper)
			add_frame(table, &function, call.name, address, strings, source);
		address = call.call_address;
	}
	if (!function.is_wrapper || !source->count)
		add_frame(table, &function, function.name, address, strings, source);
	return true;
}
