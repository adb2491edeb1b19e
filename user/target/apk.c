#include "target/apk.h"

#include <glib.h>
#include <limits.h>
#include <minizip/unzip.h>
#include <stdbool.h>

#define METHOD_STORED 0

/* The data follows the member's local header, whose padding the zip's directory does not tell. */
static bool find_data(unzFile zip, uint64_t *start)
{
	if (unzOpenCurrentFile(zip) != UNZ_OK)
		return false;
	*start = unzGetCurrentFileZStreamPos64(zip);
	unzCloseCurrentFile(zip);
	return true;
}

static char *find_member(unzFile zip, uint64_t offset, uint64_t *start)
{
	for (int step = unzGoToFirstFile(zip); step == UNZ_OK; step = unzGoToNextFile(zip)) {
		unz_file_info64 member;
		char name[PATH_MAX];
		uint64_t data;

		if (unzGetCurrentFileInfo64(zip, &member, name, sizeof(name), NULL, 0, NULL, 0) !=
		    UNZ_OK)
			break;
		if (member.compression_method != METHOD_STORED || !find_data(zip, &data))
			continue;
		if (offset >= data && offset - data < member.uncompressed_size) {
			*start = data;
			return g_strndup(name, sizeof(name));
		}
	}
	return NULL;
}

char *apk_member_at(int fd, uint64_t offset, uint64_t *start)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	unzFile zip = unzOpen64(path);

	if (!zip)
		return NULL;

	char *name = find_member(zip, offset, start);

	unzClose(zip);
	return name;
}
