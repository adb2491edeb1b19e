#include "target/hotspot.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "elf/symbols/symbols.h"
#include "target/process.h"

/* Several times what any JVM has in one table. */
#define MAX_ROWS 8192

/* The rows of gHotSpotVMStructs and gHotSpotVMTypes, which are the same from Java 8 on. */
struct field_row {
	uint64_t type_name, name, type_string, is_static, offset, address;
};

struct type_row {
	uint64_t name, superclass_name;
	uint32_t is_oop, is_integer, is_unsigned;
	uint64_t size;
};

struct jvm {
	int memory;
	uint64_t bias;
	uint64_t fields, types; /* the addresses of the tables */
};

bool object_is_jvm(const struct object *object)
{
	return g_str_equal(file_name(object->path), "libjvm.so");
}

static bool read_bytes(const struct jvm *jvm, uint64_t address, void *buffer, size_t size)
{
	return pread(jvm->memory, buffer, size, address) == (ssize_t)size;
}

static uint64_t word_at(const struct jvm *jvm, uint64_t address)
{
	uint64_t word;

	return read_bytes(jvm, address, &word, sizeof(word)) ? word : 0;
}

static bool has_text(const struct jvm *jvm, uint64_t address, const char *text)
{
	char found[32];
	const size_t size = strlen(text) + 1;

	return read_bytes(jvm, address, found, size) && !memcmp(found, text, size);
}

static bool names_flag_type(const struct jvm *jvm, uint64_t address)
{
	return has_text(jvm, address, "JVMFlag") || has_text(jvm, address, "Flag");
}

static void note_table(const struct elf_symbol *symbol, void *context)
{
	struct jvm *jvm = context;

	if (g_str_equal(symbol->name, "gHotSpotVMStructs"))
		jvm->fields = word_at(jvm, jvm->bias + symbol->address);
	else if (g_str_equal(symbol->name, "gHotSpotVMTypes"))
		jvm->types = word_at(jvm, jvm->bias + symbol->address);
}

/* The array of all the JVM's options. */
struct flag_array {
	uint64_t start, count, stride;
	uint64_t name_offset, value_offset; /* of pointers */
};

static struct flag_array find_flags(const struct jvm *jvm)
{
	struct flag_array flags = { 0 };
	struct field_row field;
	struct type_row type;

	for (uint64_t i = 0; i < MAX_ROWS; i++) {
		if (!read_bytes(jvm, jvm->fields + i * sizeof(field), &field, sizeof(field)) ||
		    !field.type_name)
			break;
		if (!names_flag_type(jvm, field.type_name))
			continue;
		if (has_text(jvm, field.name, "flags"))
			flags.start = word_at(jvm, field.address);
		else if (has_text(jvm, field.name, "numFlags"))
			flags.count = word_at(jvm, field.address);
		else if (has_text(jvm, field.name, "_name"))
			flags.name_offset = field.offset;
		else if (has_text(jvm, field.name, "_addr"))
			flags.value_offset = field.offset;
	}
	for (uint64_t i = 0; i < MAX_ROWS && !flags.stride; i++) {
		if (!read_bytes(jvm, jvm->types + i * sizeof(type), &type, sizeof(type)) ||
		    !type.name)
			break;
		flags.stride = names_flag_type(jvm, type.name) ? type.size : 0;
	}
	return flags;
}

bool hotspot_keeps_frame_pointers(pid_t pid, const struct code_mapping *mapping)
{
	AUTO_CLOSE int memory = process_open(pid, "mem", O_RDONLY);
	struct jvm jvm = { .memory = memory, .bias = mapping->bias };

	if (memory < 0 || !mapping->object->elf || !object_is_intact(mapping->object))
		return false;
	elf_each_symbol(mapping->object->elf, note_table, &jvm);

	const struct flag_array flags = find_flags(&jvm);

	for (uint64_t i = 0; i < MIN(flags.count, MAX_ROWS); i++) {
		const uint64_t flag = flags.start + i * flags.stride;

		if (has_text(&jvm, word_at(&jvm, flag + flags.name_offset), "PreserveFramePointer"))
			return (uint8_t)word_at(&jvm, word_at(&jvm, flag + flags.value_offset));
	}
	return false;
}
