#include "agent/shared/program.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/shared/system.h"

#ifdef __aarch64__
#define OUR_MACHINE EM_AARCH64
#else
#define OUR_MACHINE EM_X86_64
#endif

/* The kernel's limits. */
#define MAX_SCRIPT_DEPTH 4
#define SCRIPT_LINE_BYTES 256
/* glibc's loader has about 20 entries in its dynamic section. */
#define MAX_LOADER_ENTRIES 40

union file_start {
	Elf64_Ehdr elf;
	char text[SCRIPT_LINE_BYTES + 1];
};

static bool is_named_as_glibc_loader(const char *path)
{
	const char *name = path;

	for (; *path; path++)
		if (*path == '/')
			name = path + 1;
	return strncmp(name, "ld-linux", strlen("ld-linux")) == 0 || strcmp(name, "ld.so") == 0;
}

/* The loader of such a program takes no library from the environment. */
static bool gains_privileges(int fd)
{
	const uid_t user = SYSCALL(getuid);
	const gid_t group = SYSCALL(getgid);
	struct stat file = { 0 };

	SYSCALL(fstat, fd, &file);
	return user != (file.st_mode & S_ISUID ? file.st_uid : (uid_t)SYSCALL(geteuid)) ||
	       group != (file.st_mode & S_ISGID ? file.st_gid : (gid_t)SYSCALL(getegid)) ||
	       (user != 0 && SYSCALL(fgetxattr, fd, "security.capability") > 0);
}

/* The segment's offset in the file, or 0. */
static uint64_t find_segment(int fd, uint32_t type)
{
	Elf64_Ehdr header = { 0 };

	SYSCALL(pread64, fd, &header, sizeof(header));
	for (unsigned i = 0; i < header.e_phnum; i++) {
		Elf64_Phdr segment = { 0 };

		SYSCALL(pread64, fd, &segment, sizeof(segment),
			header.e_phoff + i * sizeof(segment));
		if (segment.p_type == type)
			return segment.p_offset;
	}
	return 0;
}

/*
 * Alpine's stand-ins for glibc's loader have its name, and would refuse to start a program with our
 * library. They define no versions. A loader that is missing makes the exec fail, and say why.
 */
static bool is_stand_in(const char *loader)
{
	const int fd = SYSCALL(openat, AT_FDCWD, loader, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	Elf64_Dyn entries[MAX_LOADER_ENTRIES] = { 0 };

	if (fd < 0)
		return false;
	SYSCALL(pread64, fd, entries, sizeof(entries), find_segment(fd, PT_DYNAMIC));
	SYSCALL(close, fd);
	for (size_t i = 0; i < MAX_LOADER_ENTRIES; i++)
		if (entries[i].d_tag == DT_VERDEF)
			return false;
	return true;
}

static enum obstacle elf_obstacle(int fd, const Elf64_Ehdr *header, const char *path)
{
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != OUR_MACHINE)
		return OBSTACLE_OTHER_MACHINE;
	if (gains_privileges(fd))
		return OBSTACLE_PRIVILEGED;

	const uint64_t offset = find_segment(fd, PT_INTERP);
	char loader[256] = "";

	if (!offset)
		return is_named_as_glibc_loader(path) ? OBSTACLE_NONE : OBSTACLE_STATIC;
	SYSCALL(pread64, fd, loader, sizeof(loader) - 1, offset);
	return is_named_as_glibc_loader(loader) && !is_stand_in(loader) ? OBSTACLE_NONE
									: OBSTACLE_OTHER_LIBC;
}

static const char *cut_interpreter(char *line)
{
	while (*line == ' ' || *line == '\t')
		line++;

	char *end = line;

	while (*end && *end != ' ' && *end != '\t' && *end != '\n')
		end++;
	*end = '\0';
	return line;
}

static bool is_executable_file(int folder, const char *path)
{
	struct stat file = { 0 };

	return !SYSCALL(newfstatat, folder, path, &file) && S_ISREG(file.st_mode) &&
	       !SYSCALL(faccessat, folder, path, X_OK);
}

static enum obstacle find_obstacle(int folder, const char *path, int depth)
{
	/* The exec will fail, and say why. */
	if (depth > MAX_SCRIPT_DEPTH || (*path && !is_executable_file(folder, path)))
		return OBSTACLE_NONE;

	const int fd = *path ? SYSCALL(openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
			     : SYSCALL(fcntl, folder, F_DUPFD_CLOEXEC);
	union file_start start = { .text = "" };
	enum obstacle obstacle = OBSTACLE_NONE;

	if (SYSCALL(pread64, fd, &start, SCRIPT_LINE_BYTES) < 0)
		obstacle = OBSTACLE_UNREADABLE;
	else if (strncmp(start.text, ELFMAG, SELFMAG) == 0)
		obstacle = elf_obstacle(fd, &start.elf, path);
	else if (strncmp(start.text, "#!", 2) == 0)
		obstacle = find_obstacle(AT_FDCWD, cut_interpreter(start.text + 2), depth + 1);
	SYSCALL(close, fd);
	return obstacle;
}

enum obstacle program_obstacle(int folder, const char *path)
{
	return find_obstacle(folder, path, 0);
}

const char *program_find(const char *name, const char *search_path, char *buffer)
{
	const size_t name_bytes = strlen(name) + 1;

	if (*strchrnul(name, '/'))
		return name;
	for (const char *folder = search_path ?: "/bin:/usr/bin";; folder++) {
		size_t length = strchrnul(folder, ':') - folder;

		if (length + 1 + name_bytes <= PATH_MAX) {
			char *end = mempcpy(buffer, folder, length);

			if (length)
				*end++ = '/';
			memcpy(end, name, name_bytes);
			if (is_executable_file(AT_FDCWD, buffer))
				return buffer;
		}
		folder += length;
		if (!*folder)
			return NULL;
	}
}
