#include "target/maps.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

#include "target/process.h"

static bool take_field(char **at, int base, char separator, uint64_t *value)
{
	if (!g_ascii_isxdigit(**at))
		return false;
	*value = strtoull(*at, at, base);
	return *(*at)++ == separator;
}

void mapping_trim_name(char *name)
{
	static const char deleted[] = " (deleted)";

	name[strcspn(name, "\n")] = '\0';
	if (g_str_has_suffix(name, deleted))
		name[strlen(name) - strlen(deleted)] = '\0';
}

bool mapping_parse(char *line, struct mapping *mapping)
{
	uint64_t major_number;
	uint64_t minor_number;

	if (!take_field(&line, 16, '-', &mapping->start) ||
	    !take_field(&line, 16, ' ', &mapping->end) || strnlen(line, 5) < 5)
		return false;
	mapping->readable = line[0] == 'r';
	mapping->writable = line[1] == 'w';
	mapping->executable = line[2] == 'x';
	mapping->shared = line[3] == 's';
	line += 5;
	if (!take_field(&line, 16, ' ', &mapping->offset) ||
	    !take_field(&line, 16, ':', &major_number) ||
	    !take_field(&line, 16, ' ', &minor_number))
		return false;
	mapping->device = makedev(major_number, minor_number);
	mapping->inode = strtoull(line, &line, 10);
	mapping->name = line + strspn(line, " ");
	mapping_trim_name(mapping->name);
	return true;
}

static void clear_mapping(void *mapping)
{
	g_free(((struct mapping *)mapping)->name);
}

struct error *maps_read(pid_t pid, GArray **mappings)
{
	g_autofree char *text = NULL;
	char *position;

	TRY(process_read(pid, "maps", &text, NULL));
	*mappings = g_array_new(FALSE, FALSE, sizeof(struct mapping));
	g_array_set_clear_func(*mappings, clear_mapping);
	for (char *line = strtok_r(text, "\n", &position); line;
	     line = strtok_r(NULL, "\n", &position)) {
		struct mapping mapping;

		if (mapping_parse(line, &mapping)) {
			mapping.name = g_strdup(mapping.name);
			g_array_append_val(*mappings, mapping);
		}
	}
	return NULL;
}
