#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/addresses.h"
#include "cli/command.h"
#include "elf/dwarf/debug_files.h"
#include "elf/dwarf/debuginfod_cache.h"
#include "elf/symbols/symbols.h"
#include "naming/debuginfod.h"

#define INPUT_BYTES (64 * KIB)
#define OUTPUT_BYTES (64 * KIB)
#define MAX_KEPT_NAME_BYTES (64 * MIB)

static struct symbolize_settings {
	bool no_demangle;
	bool lines;
	GPtrArray *folders;
} settings;

static const struct option_spec options[] = {
	{ "no-demangle", 0, OPTION_FLAG, offsetof(struct symbolize_settings, no_demangle),
	  .help = "Print C++ and Rust names as the file has them" },
	{ "lines", 0, OPTION_FLAG, offsetof(struct symbolize_settings, lines),
	  .help = "Add the source line and inlined functions, indented, under each address" },
	{ "symbols", 0, OPTION_LIST, offsetof(struct symbolize_settings, folders), "DIR",
	  .help = "Look for debug files anywhere under this folder too" },
	{ 0 },
};

/* Demangling costs far more than a lookup, so each function's name is prepared once. */
struct shown_name {
	uint64_t address; /* first, since it is the hash */
	uint64_t size;
	size_t length;
	char text[];
};

struct symbolizer {
	const char *path;
	struct elf_file *file;
	bool may_download;
	GHashTable *names; /* a set of struct shown_name */
	size_t name_bytes;
	GString *output;
	size_t damaged_addresses;
};

static gboolean is_same_function(const void *left, const void *right)
{
	const struct shown_name *a = left, *b = right;

	return a->address == b->address && a->size == b->size;
}

static const struct shown_name *shown_name(struct symbolizer *symbolizer,
					   const struct elf_function *function)
{
	const struct shown_name key = { .address = function->address, .size = function->size };
	struct shown_name *name = g_hash_table_lookup(symbolizer->names, &key);

	if (name)
		return name;

	g_autofree char *demangled = settings.no_demangle ? NULL : elf_demangle(function->name);
	g_autofree char *text = text_printable(demangled ?: function->name);
	const size_t length = strlen(text);

	if (symbolizer->name_bytes > MAX_KEPT_NAME_BYTES) {
		g_hash_table_remove_all(symbolizer->names);
		symbolizer->name_bytes = 0;
	}
	symbolizer->name_bytes += length;
	name = g_malloc(sizeof(*name) + length);
	*name = key;
	name->length = length;
	memcpy(name->text, text, length);
	g_hash_table_add(symbolizer->names, name);
	return name;
}

/* printf() would take longer than the lookup. */
static void append_hex(GString *output, const char *before, uint64_t value, const char *after)
{
	char text[32];
	char *at = stpcpy(stpcpy(text, before), "0x");

	for (int shift = (g_bit_storage(value) - 1) / 4 * 4; shift >= 0; shift -= 4)
		*at++ = "0123456789abcdef"[value >> shift & 15];
	g_string_append_len(output, text, stpcpy(at, after) - text);
}

static void append_text(GString *output, const char *before, const char *text)
{
	g_autofree char *printable = text_printable(text ?: "??");

	g_string_append(g_string_append(output, before), printable);
}

static void append_source(struct symbolizer *symbolizer, uint64_t address)
{
	struct source_frames place;

	elf_source_at(symbolizer->file, address, &place);
	symbolizer->damaged_addresses += place.is_damaged;
	for (size_t i = 0; i < place.count; i++) {
		const char *function = place.frames[i].function;
		char line[16];

		if (function && !settings.no_demangle)
			function = elf_demangle_in(symbolizer->file, function);
		append_text(symbolizer->output, "    ", function);
		append_text(symbolizer->output, " at ", place.frames[i].file);
		snprintf(line, sizeof(line), ":%u\n", place.frames[i].line);
		g_string_append(symbolizer->output, line);
	}
}

static void append_answer(struct symbolizer *symbolizer, uint64_t address)
{
	struct elf_function function;

	if (elf_innermost_function_at(symbolizer->file, address, &function)) {
		const struct shown_name *name = shown_name(symbolizer, &function);

		append_hex(symbolizer->output, "", address, " ");
		g_string_append_len(symbolizer->output, name->text, name->length);
		append_hex(symbolizer->output, "+", function.offset, "\n");
	} else {
		append_hex(symbolizer->output, "", address, " ??\n");
	}
	if (settings.lines)
		append_source(symbolizer, address);
}

static const char *const *folders(void)
{
	return settings.folders ? (const char *const *)settings.folders->pdata : NULL;
}

static enum debug_status use_debug_file(struct elf_file *file, const char *path)
{
	g_autofree char *real_path = realpath(path, NULL);
	const struct debug_search search = { .path = real_path ?: path, .folders = folders() };
	const enum debug_status status =
		(settings.lines ? elf_find_debug_file : elf_attach_debug_file)(file, &search);

	if (status == DEBUG_MISMATCHED)
		log_notice("ignored a debug file for %s: it is of another build", path);
	else if (status == DEBUG_CORRUPT)
		log_notice("ignored debug data for %s: it is damaged, or of an unknown form", path);
	return status;
}

/* Once, at the first address that the file itself cannot answer in full. */
static void download_if_needed(struct symbolizer *symbolizer, uint64_t address)
{
	struct elf_function function;

	if (!symbolizer->may_download ||
	    (!settings.lines && elf_innermost_function_at(symbolizer->file, address, &function)))
		return;

	g_autoptr(GArray) modules = g_array_new(FALSE, FALSE, sizeof(struct module));
	const struct module module = { symbolizer->path, elf_file_build_id(symbolizer->file),
				       NULL };

	symbolizer->may_download = false;
	if (!debuginfod_fetch(g_array_append_val(modules, module), -1))
		return;
	elf_file_unload(symbolizer->file);
	g_hash_table_remove_all(symbolizer->names);
	use_debug_file(symbolizer->file, symbolizer->path);
}

static struct error *answer(struct symbolizer *symbolizer, const GArray *addresses)
{
	GString *output = symbolizer->output;

	elf_expect_lookups(symbolizer->file, addresses->len);
	for (guint i = 0; i < addresses->len; i++) {
		const uint64_t address = g_array_index(addresses, uint64_t, i);

		download_if_needed(symbolizer, address);
		append_answer(symbolizer, address);
		if (output->len < OUTPUT_BYTES && i + 1 < addresses->len)
			continue;
		if (fwrite(output->str, output->len, 1, stdout) != 1 || fflush(stdout))
			return error_errno(errno, "cannot write the output");
		g_string_truncate(output, 0);
	}
	return NULL;
}

/* Answers all input so far before waiting for more, so that a program can ask line by line. */
static struct error *answer_input(struct symbolizer *symbolizer, GArray *addresses)
{
	char input[INPUT_BYTES];

	for (size_t length = 0;;) {
		const ssize_t received = read(STDIN_FILENO, input + length, sizeof(input) - length);

		if (received < 0)
			return error_errno(errno, "cannot read standard input");

		size_t whole = length += received;

		while (received && whole && !separates_addresses(input[whole - 1]))
			whole--;
		if (!whole && length == sizeof(input))
			whole = length;
		g_array_set_size(addresses, 0);

		struct error *malformed = parse_addresses(input, whole, addresses);

		if (malformed) {
			error_log_debug(answer(symbolizer, addresses));
			malformed->is_usage = false;
			return error_prefix(malformed, "standard input");
		}
		TRY(answer(symbolizer, addresses));
		if (!received)
			return NULL;
		length -= whole;
		memmove(input, input + whole, length);
	}
}

static struct error *run_symbolize(char **operands, int *status G_GNUC_UNUSED)
{
	g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	g_autoptr(GHashTable) names =
		g_hash_table_new_full(g_int64_hash, is_same_function, g_free, NULL);
	g_autoptr(GString) output = g_string_new(NULL);
	AUTO(elf_file) *file = NULL;

	for (char **operand = operands + 1; *operand; operand++)
		TRY(parse_addresses(*operand, strlen(*operand), addresses));
	if (operands[1] && !addresses->len)
		return error_usage("the address is empty");
	TRY(elf_file_open(operands[0], &file));
	if (settings.folders)
		g_ptr_array_add(settings.folders, NULL);
	TRY(debug_folders_check(folders()));

	const enum debug_status found = use_debug_file(file, operands[0]);
	struct symbolizer symbolizer = { .path = operands[0],
					 .file = file,
					 .may_download =
						 found != DEBUG_FOUND && debuginfod_is_wanted(),
					 .names = names,
					 .output = output };

	if (found == DEBUG_ABSENT && settings.folders)
		log_notice("nothing under --symbols has debug data with the build id of %s",
			   operands[0]);
	TRY(operands[1] ? answer(&symbolizer, addresses) : answer_input(&symbolizer, addresses));
	if (symbolizer.damaged_addresses)
		log_notice("the debug data for %s is damaged or incomplete: %zu of the answers may "
			   "lack lines or inlined frames",
			   operands[0], symbolizer.damaged_addresses);
	return NULL;
}

COMMAND(.name = "symbolize", .question = QUESTION_OTHER, .rank = 1, .operands = "FILE [ADDR...]",
	.summary = "Name the functions at addresses in an ELF file",
	.description =
		"Addresses are the file's own virtual addresses, in hexadecimal. If none are "
		"given they are read from standard input. An address outside every "
		"function is answered with ??.",
	.examples = "heaptap symbolize libart.so 0x22b2bc 0xd5d30\n"
		    "heaptap symbolize --lines --symbols out/symbols ./app 0x1a2b\n"
		    "heaptap symbolize --no-demangle libLLVM.so < addresses.txt",
	.min_operands = 1, .max_operands = ANY_NUMBER, .groups = { { options, 0 } },
	.settings = &settings, .run = run_symbolize);
